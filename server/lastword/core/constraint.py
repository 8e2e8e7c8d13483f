"""What the engine needs from a constraint."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from lastword.core.endings import StopReason

TokenIds = NDArray[np.intp]


class ConstraintError(Exception):
    """A grammar cannot be compiled, or cannot be followed any further. The message is one line."""


class Constraint(Protocol):
    """A place in a grammar. Where it is depends on nothing but the tokens that it has accepted."""

    @property
    def is_free(self) -> bool:
        """Whether the next token is drawn as if there were no constraint. `allowed_ids` is then not asked."""

    @property
    def is_finished(self) -> bool:
        """Whether nothing more can be added."""

    @property
    def outcome(self) -> "StopReason | None":
        """What an answer that ended here would have achieved. Nothing, for free prose or a cut match."""

    def allowed_ids(self, stops: Collection[int]) -> TokenIds:
        """The ids that may come next, ascending, with `stops` if the answer may end. Only then none."""

    def accept(self, token_id: int) -> None: ...

    def copy(self) -> Self: ...
