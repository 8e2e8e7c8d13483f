"""ORCA load reports, which let a client's `weighted_round_robin` favour the idler replicas."""

import asyncio

import grpc

from lastword.rpc.status import Context
from lastword.service import Catalog, Load
from lastword.v1.load_report_pb2 import LoadReport, LoadReportRequest

_SHORTEST_INTERVAL = 0.1


class LoadReports:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def trailer(self) -> tuple[str, bytes]:
        return "endpoint-load-metrics-bin", self._report().SerializeToString()

    def add_to(self, server: grpc.aio.Server) -> None:
        """It needs no key, since a client's balancer calls it with none."""
        handler = grpc.unary_stream_rpc_method_handler(
            self._stream, LoadReportRequest.FromString, LoadReport.SerializeToString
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

    def _report(self) -> LoadReport:
        load = Load.of(self._catalog.runners)
        named = {"running": len(load.running), "queued": load.queued, "kv_cache_usage": load.cache_usage}
        return LoadReport(rps_fractional=1, application_utilization=load.utilization, named_metrics=named)
