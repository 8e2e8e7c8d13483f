"""Tells the noise of 16-bit arithmetic from a fault."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lastword.engine.embed.encoder import Floats

TOLERANCE = 0.12
"""With bfloat16 after every node, SmolLM2's logits move by 0.03. Faults move them by 0.2 to 1.5."""
TOLERANCE_WITH_EXPERTS = 0.3
"""Where two experts nearly tie, noise picks the other."""


@dataclass(frozen=True)
class Trial:
    """Some rows [rows, width] of one text that were computed in one way, and what they should be."""

    where: str
    rows: Floats
    expected: Floats
    tolerance: float
    least_length: float = 0.0
    """A shorter row counts as this long."""

    @property
    def difference(self) -> float:
        """As a share of a row's length. The median, since a few tokens magnify any noise."""
        if self.rows.shape != self.expected.shape or not np.isfinite(self.rows).all():
            return math.inf
        lengths = np.maximum(np.linalg.norm(self.expected, axis=-1), self.least_length)
        if not (np.isfinite(lengths).all() and lengths.all() and self.rows.any()):
            return math.inf
        return float(np.median(np.linalg.norm(self.rows - self.expected, axis=-1) / lengths))

    def describe(self) -> str:
        if self.rows.shape != self.expected.shape:
            return f"{self.where} have shape {list(self.rows.shape)}, and not {list(self.expected.shape)}"
        if not np.isfinite(self.rows).all():
            return f"{self.where} hold NaN or infinity"
        if not self.rows.any():
            return f"{self.where} are all the same"
        if math.isinf(self.difference):
            return f"{self.where} have no reference, which is zero or not finite"
        return f"{self.where} differ by {self.difference:.1%}, where {self.tolerance:.0%} is allowed"


def judge(trials: Sequence[Trial]) -> tuple[bool, str]:
    """Whether all pass, and the first that does not, or else the one that came closest."""
    if failed := [trial for trial in trials if trial.difference > trial.tolerance]:
        return False, f"{failed[0].describe()} ({len(failed)} of {len(trials)} trials failed)"
    return True, "at worst " + max(trials, key=lambda trial: trial.difference / trial.tolerance).describe()
