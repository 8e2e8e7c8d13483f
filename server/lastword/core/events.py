"""What the engine reports about a request: Admitted, then Scored and Tokens or else Embedded, then Ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from lastword.core.endings import Ending
from lastword.core.requests import EmbeddingRequest, Request

Result = NDArray[Any]
"""What a head makes of a text: a vector, logits, or records such as a sparse vector's entries or spans."""


@dataclass(frozen=True)
class Logprobs:
    chosen: float
    top: tuple[tuple[int, float], ...]
    rank: int


@dataclass(frozen=True)
class Admitted:
    request: Request | EmbeddingRequest
    cached_token_count: int


@dataclass(frozen=True)
class Scored:
    request: Request
    scores: tuple[tuple[int, Logprobs], ...]
    """The next of the prompt's ids. Each event starts where the request's last one stopped."""


@dataclass(frozen=True)
class Token:
    request: Request
    index: int
    """Its place in the answer."""
    token_id: int
    text: str
    """What this token makes safe to send."""
    held_text: str
    """All that would follow if the answer ended here. With it a stream can end without the engine."""
    logprobs: Logprobs | None
    shifted_count: int = 0
    """The tokens that shifts have cut from the context so far."""
    draft_size: int = 0
    """On the first token of a step, how many guesses that step computed for the request."""
    was_guessed: bool = False


@dataclass(frozen=True, eq=False)
class Embedded:
    request: EmbeddingRequest
    start: int
    """The index of the first of these texts. Each event starts where the request's last one stopped."""
    results: Sequence[Result]


@dataclass(frozen=True)
class Ended:
    request: Request | EmbeddingRequest
    ending: Ending
    stop_logprobs: Logprobs | None = None


Event = Admitted | Scored | Token | Embedded | Ended
