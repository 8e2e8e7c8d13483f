"""Rows of logits that stay on the GPU, unless their top few cannot answer."""

import math

import numpy as np
from numpy.typing import NDArray

from lastword.engine.generate.decoder import Logits, Shortlist
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.backends.cuda.device import Buffer, Gpu


class DeviceLogits:
    """One run's [rows, vocabulary]."""

    def __init__(self, gpu: Gpu, buffer: Buffer, rows: int, vocabulary: int) -> None:
        self.vocabulary = vocabulary
        self._gpu, self._buffer, self._rows = gpu, buffer, rows
        self._fetched: dict[int, Logits] = {}

    def row(self, index: int) -> Logits:
        if index not in self._fetched:
            size = 4 * self.vocabulary
            self._fetched[index] = self._gpu.download(self._buffer, index * size, size).view(np.float32)
        return self._fetched[index]

    def fetch_all(self) -> None:
        """Before another run writes over them."""
        for index in range(self._rows):
            self.row(index)


class DeviceRow:
    def __init__(
        self, logits: DeviceLogits, index: int, ids: NDArray[np.int64], top: Logits, log_total: float
    ) -> None:
        """`ids` and `top` are the largest logits, with ties in any order."""
        self._logits, self._index, self._log_total = logits, index, log_total
        self._ids, self._top = ids, top

    def __len__(self) -> int:
        return self._logits.vocabulary

    def is_finite(self) -> bool:
        return math.isfinite(self._log_total)

    def log_total(self) -> float:
        return self._log_total

    def shortlist(self) -> Shortlist:
        floor = float(self._top.min())  # of the ids that tie for it, the GPU has listed only some
        above = np.flatnonzero(self._top > floor)
        in_order = above[self._ids[above].argsort()]
        return Shortlist(self._ids[in_order], self._top[in_order], floor)

    def top(self, count: int) -> list[tuple[int, float]]:
        if count > len((few := self.shortlist()).ids):
            return HostRow(self.whole()).top(count)
        return [(int(few.ids[place]), logit) for place, logit in HostRow(few.logits).top(count)]

    def logit(self, token_id: int) -> float:
        listed = self._top[self._ids == token_id]
        return float(listed[0] if len(listed) else self.whole()[token_id])

    def rank(self, token_id: int) -> int:
        few = self.shortlist()
        if len(places := np.flatnonzero(few.ids == token_id)):
            return HostRow(few.logits).rank(int(places[0]))
        return HostRow(self.whole()).rank(token_id)

    def whole(self) -> Logits:
        return self._logits.row(self._index)
