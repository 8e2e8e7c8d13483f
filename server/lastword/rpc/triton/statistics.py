"""Counts each version's requests as Triton does, whichever front they came through."""

import time
from collections import defaultdict

from lastword.core.requests import Task
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.service import Call, Catalog
from lastword.service.counted_versions import CountedVersions

_COUNTED = frozenset(task.name.title() for task in Task)


class Statistics:
    def __init__(self, catalog: Catalog) -> None:
        self._by_version = defaultdict[tuple[str, int], triton.ModelStatistics](triton.ModelStatistics)
        self._versions = CountedVersions(catalog, lambda *version: self._by_version.pop(version))

    def of(self, model: str, version: int) -> triton.ModelStatistics:
        counted = triton.ModelStatistics(name=model, version=str(version))
        if (model, version) in self._by_version:
            counted.MergeFrom(self._by_version[model, version])
        return counted

    def call_ended(self, call: Call) -> None:
        if call.method not in _COUNTED or not call.model_version:
            return
        self._versions.add(call.model, call.model_version)
        counted = self._by_version[call.model, call.model_version]
        counted.last_inference = time.time_ns() // 1_000_000
        (queue, _, total), sums = call.microseconds, counted.inference_stats
        if call.ending is None or call.ending.reason.is_interruption:
            _add(sums.fail, total)
            return
        counted.inference_count += 1
        counted.execution_count += 1
        _add(sums.success, total)
        _add(sums.queue, queue)
        _add(sums.compute_infer, total - queue)


def _add(duration: triton.StatisticDuration, microseconds: int) -> None:
    duration.count += 1
    duration.ns += 1000 * microseconds
