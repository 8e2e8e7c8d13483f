"""Rows of logits that stay on the GPU, unless their top few cannot answer."""

import math
from collections.abc import Iterator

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


def device_rows(
    logits: DeviceLogits, ids: NDArray[np.int64], top: Logits, log_totals: Logits
) -> Iterator["DeviceRow"]:
    """`ids` and `top` are [rows, count]. Of the ids that tie for the last place, a GPU lists only some."""
    order = ids.argsort(axis=1)
    ids, top = np.take_along_axis(ids, order, axis=1), np.take_along_axis(top, order, axis=1)
    floors = top.min(axis=1)
    for index, is_above in enumerate(top > floors[:, None]):
        few = Shortlist(ids[index][is_above], top[index][is_above], float(floors[index]))
        yield DeviceRow(logits, index, few, float(log_totals[index]))


class DeviceRow:
    def __init__(self, logits: DeviceLogits, index: int, few: Shortlist, log_total: float) -> None:
        self._logits, self._index, self._few, self._log_total = logits, index, few, log_total

    def __len__(self) -> int:
        return self._logits.vocabulary

    def is_finite(self) -> bool:
        return math.isfinite(self._log_total)

    def log_total(self) -> float:
        return self._log_total

    def shortlist(self) -> Shortlist:
        return self._few

    def top(self, count: int) -> list[tuple[int, float]]:
        if count > len((few := self._few).ids):
            return HostRow(self.whole()).top(count)
        return [(int(few.ids[place]), logit) for place, logit in HostRow(few.logits).top(count)]

    def logit(self, token_id: int) -> float:
        listed = self._few.logits[self._few.ids == token_id]
        return float(listed[0] if len(listed) else self.whole()[token_id])

    def rank(self, token_id: int) -> int:
        few = self._few
        if len(places := np.flatnonzero(few.ids == token_id)):
            return HostRow(few.logits).rank(int(places[0]))
        return HostRow(self.whole()).rank(token_id)

    def whole(self) -> Logits:
        return self._logits.row(self._index)
