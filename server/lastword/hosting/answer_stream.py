"""Generate's stream. Its `done` is made from the very tokens that its deltas are made from."""

import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lastword.core.endings import Ending, StopReason
from lastword.core.events import Ended, Event, Logprobs, Scored, Token
from lastword.core.markup import Kind, Piece
from lastword.core.requests import Request
from lastword.hosting.call import Call
from lastword.hosting.stream import Stream, fill_in_error, stop_reason
from lastword.requests.model import Model
from lastword.requests.resume import AnswerSoFar
from lastword.text.markup import Scanner
from lastword.v1 import inference_pb2 as pb

_DELTA_BYTES = 512 << 10  # a delta closes once it is this large, which keeps it under 1 MiB
_BYTES_PER_ID = 5
_BYTES_PER_RECORD = 4
_SLICE = 4096  # characters; an entry is never split between deltas


class AnswerStream(Stream[pb.GenerateResponse]):
    def __init__(
        self,
        request: Request,
        so_far: AnswerSoFar,
        model: Model,
        call: Call,
        record_gap: Callable[[float], None],
    ) -> None:
        super().__init__(request, call, request.time_limit)
        call.usage.prompt_token_count = len(request.prompt)
        call.usage.completion_token_count = call.resumed_token_count = len(request.resumed)
        call.usage.truncated_token_count = request.truncated_count + so_far.shifted_count
        call.usage.dropped_message_count = request.dropped_message_count
        self._request = request
        self._started = pb.Started(
            request_id=call.request_id,
            model=model.name,
            model_version=model.version,
            seed=request.sampling.seed,
            reproducible=model.reproducible,
            fingerprint=model.fingerprint,
        )
        if request.prompt_logprobs is not None:
            first = self._started.first_prompt_token
            first.token_id, first.token_bytes = (
                request.prompt[0],
                model.tokenizer.token_bytes(request.prompt[0]),
            )
        self._has_sent_started = False
        self._stop_logprobs: Logprobs | None = None
        self._deltas = DeltaBuffer(model.tokenizer.token_bytes, request)
        self._splitter = request.splitter() if request.splitter else Scanner()
        self._texts = [so_far.text[: so_far.received]]
        self._to_skip = so_far.received
        self._deltas.put(self._new(self._splitter.add(so_far.text)))
        self._token_ids = list(request.resumed)
        self._held_text = so_far.held_text
        self.foregone_ending = so_far.ending
        self._record_gap = record_gap
        self._last_token_at = 0.0

    def receive(self, event: Event, at: float) -> None:
        if isinstance(event, Ended):
            self._stop_logprobs = event.stop_logprobs
        super().receive(event, at)

    def _add(self, event: Event, at: float) -> None:
        if isinstance(event, Scored):
            self._deltas.put_scores(event.scores)
            return
        assert isinstance(event, Token)
        if self.call.first_result_at:
            self._record_gap(at - self._last_token_at)
        else:
            self.call.first_result_at = at
        self._last_token_at = at
        self.call.usage.completion_token_count += 1
        self.call.draft_token_count += event.draft_size
        self.call.accepted_draft_token_count += event.was_guessed

        self._held_text = event.held_text
        self.call.usage.truncated_token_count = self._request.truncated_count + event.shifted_count
        self._token_ids.append(event.token_id)
        self._deltas.put(self._new(self._splitter.add(event.text)), event.token_id, event.logprobs)

    def _wind_up(self, ending: Ending) -> None:
        # Had an interrupted answer gone on, held text might have become a stop string, tag or character.
        if not ending.reason.is_interruption:
            self._deltas.put(self._new(self._splitter.add(self._held_text) + self._splitter.finish()))

    def _new(self, pieces: list[Piece]) -> list[Piece]:
        """Leaves out the text that the caller of a resume already has, and keeps the rest for `done`."""
        new = []
        for kind, text in pieces:
            if rest := text[self._to_skip :]:
                new.append((kind, rest))
                self._texts.append(rest)
            self._to_skip = max(0, self._to_skip - len(text))
        return new

    def _has_unsent(self) -> bool:
        return not self._has_sent_started or bool(self._deltas)

    def _take(self) -> pb.GenerateResponse:
        if self._has_sent_started:
            return pb.GenerateResponse(delta=self._deltas.take())
        self._has_sent_started = True
        return pb.GenerateResponse(started=self._started)

    def _done(self, ending: Ending) -> pb.GenerateResponse:
        done = pb.Done(
            stop_reason=stop_reason(ending),
            error=ending.error,
            text="".join(self._texts),
            token_ids=self._token_ids,
            tool_calls=self._calls(ending),
            usage=self.call.usage,
            timings=self.call.timings,
            seed=self._started.seed,
            model=self._started.model,
            model_version=self._started.model_version,
        )
        if ending.stop_string is not None:
            done.stop_string = ending.stop_string
        if ending.stop_token_id is not None:
            done.stop_token_id = ending.stop_token_id
            if self._stop_logprobs:
                done.stop_token_logprob.CopyFrom(
                    self._deltas.record(ending.stop_token_id, self._stop_logprobs)
                )
        return pb.GenerateResponse(done=done)

    def _calls(self, ending: Ending) -> list[pb.ToolCall]:
        # An answer in JSON may begin just as one of Llama's calls does, and still be none.
        whole = [] if ending.reason is StopReason.CONSTRAINT_COMPLETE else self._splitter.calls
        calls = zip(whole, _call_ids(self._request), strict=False)
        return [pb.ToolCall(id=call_id, name=name, arguments=text) for (name, text), call_id in calls]


def _call_ids(request: Request) -> Iterator[str]:
    """The same after a resume, which a greedy request may make with no seed, and others in the next turn."""
    seed = None if request.sampling.is_greedy else request.sampling.seed
    turn = repr((request.prompt, request.truncated_count, request.dropped_message_count, seed))
    key = hashlib.blake2b(turn.encode()).digest()
    for index in itertools.count():
        yield f"call_{hashlib.blake2b(index.to_bytes(4), key=key, digest_size=12).hexdigest()}"


class _Entry(NamedTuple):
    kind: Kind | None
    text: str
    token_id: int | None
    logprobs: Logprobs | None


class DeltaBuffer:
    """Holds what a reader has not taken yet, so that the engine never waits for a slow one.

    Everything that has come since the last delta goes out as one, as long as its text is of one kind.
    """

    def __init__(self, token_bytes: Callable[[int], bytes], request: Request) -> None:
        self._token_bytes = token_bytes
        self._added_bytes = request.spelling(token_bytes)
        self._scores: deque[tuple[int, Logprobs]] = deque()
        self._entries: deque[_Entry] = deque()

    def __bool__(self) -> bool:
        return bool(self._scores or self._entries)

    def put_scores(self, scores: Sequence[tuple[int, Logprobs]]) -> None:
        self._scores += scores

    def put(
        self, pieces: Sequence[Piece], token_id: int | None = None, logprobs: Logprobs | None = None
    ) -> None:
        """The id goes with the first of the pieces, so that no text is ever ahead of its token."""
        if not pieces and token_id is not None:
            self._entries.append(_Entry(None, "", token_id, logprobs))
        for kind, text in pieces:
            for start in range(0, len(text), _SLICE):
                self._entries.append(_Entry(kind, text[start : start + _SLICE], token_id, logprobs))
                token_id = logprobs = None

    def take(self) -> pb.Delta:
        return self._take_scores() if self._scores else self._take_answer()

    def _take_scores(self) -> pb.Delta:
        delta, size = pb.Delta(), 0
        while self._scores and size < _DELTA_BYTES:
            delta.prompt_logprobs.append(self.record(*self._scores.popleft(), in_prompt=True))
            size += delta.prompt_logprobs[-1].ByteSize() + _BYTES_PER_RECORD
        return delta

    def _take_answer(self) -> pb.Delta:
        delta, texts, size = pb.Delta(), [], 0
        kind: Kind | None = None
        while self._entries and size < _DELTA_BYTES:
            if kind and self._entries[0].kind not in (kind, None):
                break
            own_kind, text, token_id, logprobs = self._entries.popleft()
            kind = kind or own_kind
            texts.append(text)
            size += len(text.encode()) + _BYTES_PER_ID
            if token_id is not None:
                delta.token_ids.append(token_id)
                if logprobs:
                    delta.logprobs.append(self.record(token_id, logprobs))
                    size += delta.logprobs[-1].ByteSize() + _BYTES_PER_RECORD
        delta.text = "".join(texts)
        if kind:
            delta.kind = pb.TextKind.Value(f"TEXT_KIND_{kind.name}")
        return delta

    def record(self, token_id: int, logprobs: Logprobs, *, in_prompt: bool = False) -> pb.TokenLogprob:
        spell = self._token_bytes
        top = [
            pb.TopLogprob(token_id=other, token_bytes=spell(other), logprob=value)
            for other, value in logprobs.top
        ]
        own = spell(token_id) if in_prompt else self._added_bytes(token_id)
        return pb.TokenLogprob(
            token_id=token_id, token_bytes=own, logprob=logprobs.chosen, rank=logprobs.rank, top=top
        )


class SentAnswer:
    can_open = False

    def __init__(self, resumed_ids: Sequence[int], resumed_text: str, seed: int) -> None:
        self._token_ids = list(resumed_ids)
        self._texts = [resumed_text]
        self._seed = seed

    def note(self, sent: pb.GenerateResponse) -> None:
        self._token_ids += sent.delta.token_ids
        self._texts.append(sent.delta.text)

    def done(self, call: Call, error: str) -> pb.GenerateResponse:
        call.usage.completion_token_count = len(self._token_ids)
        done = pb.Done(text="".join(self._texts), token_ids=self._token_ids, seed=self._seed)
        fill_in_error(done, call, error)
        return pb.GenerateResponse(done=done)
