"""What was asked, after validation: every id is in range and every default is filled in."""

import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from lastword.core.constraint import Constraint
from lastword.core.images import Tile
from lastword.core.markup import Splitter
from lastword.core.thoughts import NO_THOUGHTS, Thoughts


@dataclass(frozen=True)
class Sampling:
    """The defaults are neutral. inference.proto says what each field means."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0
    repetition_penalty: float = 1.0
    repetition_window: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int = 0
    logit_bias: tuple[tuple[int, float], ...] = ()

    @property
    def is_greedy(self) -> bool:
        return self.temperature < 1e-5 or self.top_k == 1


@dataclass(frozen=True, eq=False)
class Request:
    """Compared by identity, since two callers may ask the same."""

    prompt: tuple[int, ...]
    max_tokens: int
    min_tokens: int = 0
    eos_ids: frozenset[int] = frozenset()
    stop_token_ids: frozenset[int] = frozenset()
    stop_strings: tuple[str, ...] = ()
    suppressed_ids: frozenset[int] = frozenset()
    suppressed_first_ids: frozenset[int] = frozenset()
    hidden_ids: frozenset[int] = frozenset()
    """These add nothing to the answer's text."""
    sampling: Sampling = Sampling()
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    priority: int = 0
    cache_scope: Hashable = ""
    """Requests share cached prefixes only within one scope."""
    time_limit: float | None = None
    constraint: Constraint | None = None
    """As it stands after `resumed`. A sequence follows a copy."""
    splitter: Callable[[], Splitter] | None = None
    """Makes one for the answer, unless all of it is prose."""
    thoughts: Thoughts = NO_THOUGHTS
    """As they stand after `resumed`."""
    images: tuple[Tile, ...] = ()
    """In order, and each whole within the prompt. All of them end at or before `shift_after`."""
    stable_tokens: int | None = None
    """For a chat, at most how many tokens precede the generation prompt, which the next turn may rewrite."""
    follows_tool_result: bool = False
    shift_after: int | None = None
    """If set, a full context loses half of the tokens that come after this many."""
    truncated_count: int = 0
    dropped_message_count: int = 0
    resumed: tuple[int, ...] = ()
    """The start of the answer, which the caller already has."""
    resumed_score_count: int = 0
    """How many of the prompt's scores the caller already has."""
    had_ended: bool = False
    """Whether the caller also has the text held after those ids, and so lacks only the reason."""

    @property
    def score_count(self) -> int:
        """Nothing comes before a prompt's first token, so that has no score."""
        return 0 if self.prompt_logprobs is None else len(self.prompt) - 1

    def spelling(self, token_bytes: Callable[[int], bytes]) -> Callable[[int], bytes]:
        """From what tokens spell to what they add to this answer."""
        return lambda token_id: b"" if token_id in self.hidden_ids else token_bytes(token_id)


@dataclass(frozen=True, slots=True)
class Text:
    """One text, or for a cross-encoder a query and a document together. Its length is in tokens."""

    token_ids: Sequence[int]
    type_ids: Sequence[int] | None = None
    """Which half of a pair each token is in."""
    unpooled_count: int = 0
    """The first tokens, a prompt's, that the model reads but pooling leaves out."""
    truncated_count: int = 0
    words: Sequence[int] = ()
    """For a classifier of tokens: each word's first token, first byte and end, all in one row."""

    def __len__(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True, eq=False)
class EmbeddingRequest:
    """Compared by identity, since two callers may ask the same."""

    texts: tuple[Text, ...]
    priority: int = 0
    normalize: bool = False
    dimensions: int | None = None
    """How many of each vector's first values to keep, before normalising."""


class Task(enum.Enum):
    GENERATE = "generate"
    EMBED = "embed"
    RERANK = "rerank"
    CLASSIFY = "classify"


BY_NAME = "name="
"""Before a `tool_choice`, makes it a tool's name even if that is `auto`, `none` or `required`."""
