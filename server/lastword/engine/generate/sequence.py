"""A request's progress: the tokens that are known, and how many of them are computed.

There are no prefill and decode phases. A step narrows the gap between those two numbers, and when the
gap is closed the logits give one more known token. A prompt that is scored wants the logits on the way, too.
"""

import functools
import math
from collections.abc import Callable, Collection, Hashable

from lastword.core.constraint import Constraint, ConstraintError, TokenIds
from lastword.core.endings import Ending, StopReason
from lastword.core.events import Logprobs, Scored, Token
from lastword.core.requests import Request
from lastword.engine.cache.manager import Lease
from lastword.engine.cache.prefixes import Worth
from lastword.engine.generate.decoder import Logits, Row
from lastword.engine.generate.logprobs import HostRow, logprobs
from lastword.engine.generate.sampling import FastSampling, Sampler
from lastword.text.answer import AnswerText

_GENERATION_PROMPT = 8  # tokens: those of the usual templates are no longer
_NOT_FINITE = Ending(StopReason.ERROR, error="the model's output is not finite")


class Sequence:
    lease: Lease
    """The scheduler gives it."""

    def __init__(
        self,
        request: Request,
        context_length: int,
        token_bytes: Callable[[int], bytes],
        fast_sampling: FastSampling | None = None,
        short_length: int | None = None,
        key: Hashable = None,
    ) -> None:
        assert 0 < len(request.prompt) <= context_length - bool(request.max_tokens)
        self.request, self.key = request, key
        self.tokens = list(request.prompt)
        """Those in the context: the prompt and the answer, less what shifts have cut."""
        self.computed = 0
        """While it waits, as many as the cache had when that was last looked at."""
        self.has_started = self.is_running = False
        self.reached = 0
        """The most that were computed before a preemption."""
        self.turn_end = 0
        """Until so many are computed, it keeps its key's last place."""
        self.constraint = request.constraint.copy() if request.constraint else None
        self.stop_logprobs: Logprobs | None = None
        self._scored = request.resumed_score_count
        self._history = list(request.prompt)
        self._context_length = context_length
        self._short_length = short_length or context_length
        self._token_bytes = request.spelling(token_bytes)
        self._sampler = Sampler(request.sampling, fast_sampling)
        self._text = AnswerText(request.stop_strings)

    @property
    def gap(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def unscored(self) -> int:
        return self.request.score_count - self._scored

    @property
    def first_wanted(self) -> int:
        """The first position whose logits are wanted. They are not cached, so it cannot be skipped."""
        return self._scored if self.unscored else len(self.tokens) - 1

    def rows_in(self, token_count: int) -> int:
        """How many of the next tokens to be computed want their logits."""
        return max(0, self.computed + token_count - self.first_wanted)

    @property
    def answered(self) -> int:
        return len(self._history) - len(self.request.prompt)

    @property
    def shifted_count(self) -> int:
        return len(self._history) - len(self.tokens)

    @property
    def is_long(self) -> bool:
        return len(self.tokens) > self._short_length

    @property
    def placement(self) -> tuple[int, bool]:
        """Changes when the tokens get other positions or frequencies, and so must all be computed again."""
        return self.shifted_count, self.is_long

    @property
    def room(self) -> int:
        """How many more tokens may be added before the answer ends or its placement changes."""
        longest = self._context_length if self.is_long else min(self._context_length, self._short_length + 1)
        return min(self.request.max_tokens - self.answered, longest - len(self.tokens))

    @property
    def checkpoints(self) -> list[tuple[int, Worth]]:
        """Where a later prompt is likely to branch off: before a chat's generation prompt, or near the end.

        A raw prompt may be a chat too, whose template its caller applied.
        """
        last, stable = len(self.request.prompt) - 1, self.request.stable_tokens
        if stable is None:
            return [(last - _GENERATION_PROMPT, Worth.TURN), (last, Worth.STEP)]
        return [(min(stable, last), Worth.STEP if self.request.follows_tool_result else Worth.TURN)]

    @property
    def stops(self) -> frozenset[int]:
        """The ids that cannot be the answer's next. Before `min_tokens`, a grammar may need one as text."""
        if self.constraint and not (self.constraint.is_free or self._may_stop):
            return frozenset()
        return self._stop_ids

    def catch_up(self) -> None:
        """Takes in a resumed answer as `accept` would, but all at once. It must not have ended."""
        resumed, unstoppable = self.request.resumed, self.request.min_tokens
        self._text.skip(b"".join(map(self._token_bytes, resumed[:unstoppable])), may_stop=False)
        self._text.skip(b"".join(map(self._token_bytes, resumed[unstoppable:])))
        self._extend(resumed)
        self._shift()

    def score(self, rows: Collection[Row]) -> Scored | Ending:
        """Each row scores the token of the prompt that follows its own."""
        if not all(row.is_finite() for row in rows):
            return _NOT_FINITE
        request, start = self.request, self._scored + 1
        pairs = zip(request.prompt[start : start + len(rows)], rows, strict=True)
        scores = tuple((each, logprobs(row, each, request.prompt_logprobs or 0)) for each, row in pairs)
        self._scored += len(rows)
        return Scored(request, scores)

    def advance(self, row: Row) -> tuple[Token | None, Ending | None]:
        """Draws the next token."""
        if not self.request.max_tokens:
            return None, Ending(StopReason.MAX_TOKENS)
        if not row.is_finite():
            return None, _NOT_FINITE
        try:
            return self._draw(row)
        except ConstraintError as error:
            return None, Ending(StopReason.ERROR, error=f"the constraint failed: {error}")

    def accept(self, token_id: int, scores: Logprobs | None = None) -> tuple[Token, Ending | None]:
        """Adds a token to the answer. A resume replays its ids through here, as if they had been drawn."""
        if self.constraint:
            self.constraint.accept(token_id)
        text = self._text.add(self._token_bytes(token_id), may_stop=self._may_stop)
        self._extend([token_id])
        if not (ending := self._ending()):
            self._shift()
        index = self.answered - 1
        return Token(self.request, index, token_id, text, self._text.held, scores, self.shifted_count), ending

    def foresee(self, guesses: list[int], logits: Logits) -> tuple[int, float] | None:
        """The token that another model's logits would add after `guesses`, and its probability there.

        It is drawn with this answer's own noise, so models that agree give the same. Nothing changes here.
        """
        try:
            allowed = self._allowed_after(guesses)
        except ConstraintError:
            return None
        if _bans_all(self._banned, range(len(logits)) if allowed is None else allowed):
            return None
        token_id = self._sampler.choose(logits, self._history, self.answered, self._banned, allowed, guesses)
        log_total = HostRow(logits if allowed is None else logits[allowed]).log_total()
        return None if token_id in self.stops else (token_id, math.exp(logits[token_id] - log_total))

    def _allowed_after(self, guesses: list[int]) -> TokenIds | None:
        if not self.constraint:
            return None
        constraint = self.constraint.copy()
        for token_id in guesses:
            constraint.accept(token_id)
        return _allowed(constraint, self.stops)

    @property
    def _may_stop(self) -> bool:
        return self.answered >= self.request.min_tokens

    @property
    def _banned(self) -> frozenset[int]:
        banned = self._banned_early if self.stops and not self._may_stop else self.request.suppressed_ids
        return banned if self.answered else banned | self.request.suppressed_first_ids

    @functools.cached_property
    def _banned_early(self) -> frozenset[int]:
        return self.request.suppressed_ids | self._stop_ids

    @functools.cached_property
    def _stop_ids(self) -> frozenset[int]:
        return self.request.eos_ids | self.request.stop_token_ids

    def _draw(self, row: Row) -> tuple[Token | None, Ending | None]:
        request, stops, banned = self.request, self.stops, self._banned
        allowed = _allowed(self.constraint, stops)
        if allowed is not None and not len(allowed):
            return None, self._stopped_by(None)
        if _bans_all(banned, range(len(row)) if allowed is None else allowed):
            if self.constraint and self.constraint.outcome:
                return None, self._stopped_by(None)
            return None, Ending(StopReason.ERROR, error="the model suppresses every token that may come next")
        token_id = self._sampler.choose_from(row, self._history, self.answered, banned, allowed)
        scores = None if request.logprobs is None else logprobs(row, token_id, request.logprobs)
        if token_id in stops:
            self.stop_logprobs = scores
            return None, self._stopped_by(token_id)
        if request.had_ended:
            # The clock ended it, or else a model that is not reproducible drew otherwise the first time.
            if request.time_limit:
                return None, Ending(StopReason.TIME_LIMIT)
            return None, self._stopped_by(max(sorted(stops), key=row.logit, default=None))
        return self.accept(token_id, scores)

    def _stopped_by(self, token_id: int | None) -> Ending:
        """`token_id` is None where a grammar has no more to add."""
        is_eos = token_id is None or token_id in self.request.eos_ids
        plain = StopReason.EOS if is_eos else StopReason.STOP_TOKEN
        return Ending((self.constraint and self.constraint.outcome) or plain, stop_token_id=token_id)

    def _ending(self) -> Ending | None:
        if self._text.stop_string is not None:
            return Ending(StopReason.STOP_STRING, stop_string=self._text.stop_string)
        if self.constraint and self.constraint.is_finished:
            return self._stopped_by(None)
        if self.answered == self.request.max_tokens:
            return Ending(StopReason.MAX_TOKENS)
        if len(self.tokens) == self._context_length and self.request.shift_after is None:
            return Ending(StopReason.CONTEXT_FULL)
        return None

    def _extend(self, token_ids: Collection[int]) -> None:
        self.tokens += token_ids
        self._history += token_ids

    def _shift(self) -> None:
        """Makes room in a full context. What goes depends on counts alone, so a resume cuts the same."""
        if (kept := self.request.shift_after) is not None:
            while len(self.tokens) >= self._context_length:
                del self.tokens[kept : (kept + self._context_length) // 2]


def _allowed(constraint: Constraint | None, stops: frozenset[int]) -> TokenIds | None:
    return constraint.allowed_ids(stops) if constraint and not constraint.is_free else None


def _bans_all(banned: frozenset[int], choices: range | TokenIds) -> bool:
    return len(choices) <= len(banned) and banned.issuperset(choices)
