"""Log-probabilities. An answer's and a prompt's come from one function, and so have the same bits."""

import math

import numpy as np

from lastword.core.events import Logprobs
from lastword.engine.generate.decoder import Logits, Row

_FOLDS = 64


def logprobs(row: Row, token_id: int, alternatives: int) -> Logprobs:
    log_total = row.log_total()
    top = tuple((other, logit - log_total) for other, logit in row.top(alternatives))
    return Logprobs(row.logit(token_id) - log_total, top, row.rank(token_id))


class HostRow:
    """A Row whose logits are already in our memory."""

    def __init__(self, logits: Logits) -> None:
        self._logits = logits

    def __len__(self) -> int:
        return len(self._logits)

    def shortlist(self) -> None:
        return None

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._logits).all())

    def log_total(self) -> float:
        largest = self._logits.max()
        weights = self._logits - largest
        return float(largest) + float(np.log(np.exp(weights, out=weights).sum()))

    def top(self, count: int) -> list[tuple[int, float]]:
        if not count:
            return []
        logits, columns, least = self._logits, len(self._logits) // _FOLDS, -math.inf
        if columns >= count:
            # Sorting a vocabulary is slow. At least `count` logits reach this bound, and seldom many more.
            maxima = logits[: _FOLDS * columns].reshape(_FOLDS, columns).max(axis=0)
            least = np.partition(maxima, -count)[-count]
        shortlist = np.flatnonzero(logits >= least)
        token_ids = shortlist[np.argsort(-logits[shortlist], kind="stable")[:count]]
        return list(zip(token_ids.tolist(), logits[token_ids].tolist(), strict=True))

    def logit(self, token_id: int) -> float:
        return float(self._logits[token_id])

    def rank(self, token_id: int) -> int:
        before, after, own = self._logits[:token_id], self._logits[token_id:], self._logits[token_id]
        return 1 + int(np.count_nonzero(before >= own) + np.count_nonzero(after > own))

    def whole(self) -> Logits:
        return self._logits
