"""ORCA load reports, which turn a client's `weighted_round_robin` away from busy and failing replicas."""

import asyncio
import functools
import time
from collections import Counter

import grpc

from lastword.core.errors import Reason
from lastword.rpc.status import Context
from lastword.service import Call, Catalog, Load
from lastword.v1.load_report_pb2 import LoadReport, LoadReportRequest

_SHORTEST_INTERVAL = 0.1
_ERROR_SECONDS = 10  # for which an error is remembered

# Every replica would refuse these. To count them would let any caller, even with no key, steer the others.
_CALLERS_FAULTS = {
    Reason.INVALID_FIELD,
    Reason.PROMPT_TOO_LONG,
    Reason.UNSUPPORTED_BY_MODEL,
    Reason.CONTROL_DISABLED,
    Reason.KEY_INVALID,
    Reason.ADMIN_KEY_NEEDED,
}


class LoadReports:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._errors_by_second = Counter[int]()

    def call_ended(self, call: Call) -> None:
        is_refused = call.refusal and call.refusal.reason not in _CALLERS_FAULTS
        if is_refused or (call.ending and call.ending.reason.is_interruption):
            self._recent_errors()[int(time.monotonic())] += 1

    def trailer(self) -> tuple[str, bytes]:
        return "endpoint-load-metrics-bin", self._report()

    def add_to(self, server: grpc.aio.Server) -> None:
        """It needs no key, since a client's balancer calls it with none."""
        handler: grpc.RpcMethodHandler[LoadReportRequest, bytes] = grpc.unary_stream_rpc_method_handler(
            self._stream, LoadReportRequest.FromString
        )
        service = grpc.method_handlers_generic_handler(
            "xds.service.orca.v3.OpenRcaService", {"StreamCoreMetrics": handler}
        )
        server.add_generic_rpc_handlers([service])

    async def _stream(self, request: LoadReportRequest, context: Context) -> None:
        interval = request.report_interval.seconds + request.report_interval.nanos / 1e9
        while True:
            await context.write(self._report())
            await asyncio.sleep(max(interval, _SHORTEST_INTERVAL))

    def _report(self) -> bytes:
        load, eps = Load.of(self._catalog.runners), self._recent_errors().total() / _ERROR_SECONDS
        return _encoded(len(load.running), load.queued, load.cache_usage, load.utilization, eps)

    def _recent_errors(self) -> Counter[int]:
        horizon = time.monotonic() - _ERROR_SECONDS
        for second in [second for second in self._errors_by_second if second < horizon]:
            del self._errors_by_second[second]
        return self._errors_by_second


@functools.lru_cache(256)
def _encoded(running: int, queued: int, cache_usage: float, utilization: float, eps: float) -> bytes:
    named = {"running": running, "queued": queued, "kv_cache_usage": cache_usage}
    report = LoadReport(rps_fractional=1, eps=eps, application_utilization=utilization, named_metrics=named)
    return report.SerializeToString()
