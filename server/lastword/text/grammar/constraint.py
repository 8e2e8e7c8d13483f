"""Compiles grammars with llguidance, and follows them token by token.

An answer may have several forms, such as a call or prose. Each is a grammar of its own and all are followed
side by side, because llguidance's lexer is greedy: within one grammar, one form's long terminal would shut
out another's short one.

llguidance is imported, and shown the vocabulary, only when a request first needs it.
"""

import copy
import functools
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastword.core.constraint import ConstraintError, TokenIds
from lastword.core.endings import StopReason
from lastword.core.lru import Lru
from lastword.text.grammar.byte_matchers import limits
from lastword.text.grammar.grammars import Grammar
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.trial import safely_translated
from lastword.text.grammar.unique_keys import Spellings, UniqueKeys
from lastword.text.grammar.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_CACHE_BYTES = 128 << 20  # all forms of a request with the most tools must fit, or each turn compiles them
_BYTES_A_GRAMMAR, _BYTES_A_CHARACTER = 256 << 10, 32  # about what llguidance takes for its definition
_ERROR_CHARACTERS = 300
_OPENING_BYTES, _TAIL_BYTES = 64, 256
_STEP_CPU_SECONDS = 0.2  # every other answer waits meanwhile, and an ambiguous grammar only gets slower


@dataclass(frozen=True)
class Form:
    grammar: Grammar
    outcome: StopReason | None
    json_after: tuple[str, ...] | None = None
    """If it holds JSON that a schema describes, a regex for each of the tags that come before that."""
    unless: re.Pattern[bytes] | None = None
    """An answer that begins with this does not have this form."""
    decided_by: re.Pattern[bytes] | None = None
    """An answer that has just written this, and may still have this form, has no other."""


@dataclass(frozen=True)
class _Track:
    """How far an answer has come in one form."""

    form: Form
    matcher: "LLMatcher"
    keys: UniqueKeys | None

    def allowed(self) -> NDArray[np.bool_]:
        mask = np.frombuffer(self.matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(mask, bitorder="little").view(bool)
        if self.keys:
            self.keys.narrow(allowed)
        return allowed

    def accept(self, token_id: int, opening: bytes) -> bool:
        if self.matcher.is_stopped() or (self.form.unless and self.form.unless.match(opening)):
            return False
        return bool(self.matcher.try_consume_tokens([token_id])) and (
            not self.keys or self.keys.accept(token_id)
        )

    def is_decided(self, tail: bytes) -> bool:
        return bool(self.form.decided_by and self.form.decided_by.search(tail))

    def copy(self) -> "_Track":
        return _Track(self.form, self.matcher.deep_copy(), self.keys and self.keys.copy())


class GrammarConstraint:
    """A Constraint. Of the forms that an answer matches, the first gives the outcome."""

    is_free = False

    def __init__(self, tracks: list[_Track], vocabulary: Vocabulary) -> None:
        self._tracks = tracks
        self._vocabulary = vocabulary
        self._opening = self._tail = b""

    @property
    def is_finished(self) -> bool:
        return all(track.matcher.is_stopped() for track in self._tracks)

    @property
    def outcome(self) -> StopReason | None:
        return next((track.form.outcome for track in self._tracks if track.matcher.is_accepting()), None)

    def allowed_ids(self, stops: Collection[int]) -> TokenIds:
        with self._checked():
            allowed = functools.reduce(np.bitwise_or, [track.allowed() for track in self._tracks])
        end = self._vocabulary.eos_token_id
        if allowed[end]:
            allowed[list(stops)] = True
        elif not allowed.any():
            raise ConstraintError("no token can come next")
        return np.flatnonzero(allowed[:end])

    def accept(self, token_id: int) -> None:
        token = self._vocabulary.tokens[token_id]
        self._opening = (self._opening + token)[:_OPENING_BYTES]
        self._tail = self._tail[-_TAIL_BYTES:] + token
        with self._checked():
            surviving = [track for track in self._tracks if track.accept(token_id, self._opening)]
        if not surviving:
            raise ConstraintError(f"the id {token_id} cannot come next")
        self._tracks = [track for track in surviving if track.is_decided(self._tail)] or surviving

    def copy(self) -> "GrammarConstraint":
        twin = copy.copy(self)
        twin._tracks = [track.copy() for track in self._tracks]
        return twin

    @contextmanager
    def _checked(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        for track in self._tracks:
            _check(track.matcher)
        if time.thread_time() - began > _STEP_CPU_SECONDS:
            raise ConstraintError(
                f"one token took over {_STEP_CPU_SECONDS} s: make the grammar less ambiguous"
            )


class ConstraintCompiler:
    """For one model, from any thread. Slow the first time, and for a new grammar."""

    def __init__(self, read_vocabulary: Callable[[], Vocabulary]) -> None:
        self._read_vocabulary = read_vocabulary
        self._lock = threading.Lock()
        self._compiler: _Compiler | None = None

    def constraint(self, forms: Sequence[Form]) -> GrammarConstraint:
        """It shares its matchers with the cache, so only copies of it may be followed."""
        with self._lock:
            compiler = self._compiler = self._compiler or _Compiler(self._read_vocabulary())
        return GrammarConstraint([compiler.track(form) for form in forms], compiler.vocabulary)


class _Compiled(NamedTuple):
    matcher: "LLMatcher"
    keys: UniqueKeys | None
    size: int


class _Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper

        self.vocabulary = vocabulary
        tokenizer = LLTokenizer(TokenizerWrapper(vocabulary))
        self._compile = functools.partial(_compile, tokenizer, Spellings(vocabulary.tokens))
        self._compiled = Lru[_Compiled](_CACHE_BYTES, lambda compiled: compiled.size)

    def track(self, form: Form) -> _Track:
        source, has_json = form.grammar.source, form.json_after is not None
        matcher, keys, _ = self._compiled.get(f"{has_json}{source}", lambda: self._compile(source, has_json))
        return _Track(form, matcher, keys and keys.after_tags(form.json_after or ()))


def _compile(tokenizer: "LLTokenizer", spellings: Spellings, source: str, has_json: bool) -> _Compiled:
    try:
        translation = safely_translated(source)
    except TranslationError as error:
        raise ConstraintError(_one_line(str(error))) from None
    matcher = _matcher(tokenizer, translation.definition)
    size = _BYTES_A_GRAMMAR + _BYTES_A_CHARACTER * len(translation.definition)
    return _Compiled(matcher, UniqueKeys(translation, spellings) if has_json else None, size)


def _matcher(tokenizer: "LLTokenizer", definition: str) -> "LLMatcher":
    from llguidance import LLMatcher

    matcher = LLMatcher(tokenizer, definition, log_level=0, limits=limits())
    _check(matcher)
    if warnings := matcher.get_grammar_warnings():
        raise ConstraintError(_one_line(warnings[0]))
    trial = matcher.deep_copy()
    trial.compute_bitmask()
    _check(trial)
    return matcher


def _check(matcher: "LLMatcher") -> None:
    if matcher.is_error():
        error = matcher.get_error()
        raise ConstraintError(
            "no token can come next" if error.startswith("NoExtension") else _one_line(error)
        )


def _one_line(error: str) -> str:
    """Leaves out the excerpts of the grammar, which are indented."""
    lines = [line for line in error.splitlines() if line and not line.startswith((" ", "<non-verbose"))]
    line = " ".join(lines)
    if len(line) > _ERROR_CHARACTERS:
        line = f"{line[: _ERROR_CHARACTERS // 2]}...{line[-_ERROR_CHARACTERS // 2 :]}"
    return "".join(character if character.isprintable() else "?" for character in line)
