"""grpc.health.v1. Every answer is read from the catalog, so a probe never waits for a model."""

from collections.abc import Sequence

import grpc
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2 import HealthCheckResponse as Response

from lastword.core.errors import quoted
from lastword.rpc.status import Context
from lastword.service import Catalog


class Health:
    def __init__(self, catalog: Catalog, services: Sequence[str]) -> None:
        self._catalog = catalog
        self._services = services

    async def Check(self, request: health_pb2.HealthCheckRequest, context: Context) -> Response:
        statuses = self._statuses()
        if request.service not in statuses:
            await context.abort(
                grpc.StatusCode.NOT_FOUND, f"there is no service or model {quoted(request.service)}"
            )
        return statuses[request.service]

    async def List(
        self, request: health_pb2.HealthListRequest, context: Context
    ) -> health_pb2.HealthListResponse:
        return health_pb2.HealthListResponse(statuses=self._statuses())

    async def Watch(self, request: health_pb2.HealthCheckRequest, context: Context) -> None:
        sent = None
        while True:
            change = self._catalog.next_change
            status = self._statuses().get(request.service, Response(status=Response.SERVICE_UNKNOWN))
            if status != sent:
                await context.write(sent := status)
            await change.wait()

    def _statuses(self) -> dict[str, Response]:
        catalog = self._catalog
        serving = {name: catalog.can_serve(entry) for name, entry in catalog.entries.items()}
        serving |= dict.fromkeys(("", *self._services), catalog.is_ready) | {"liveness": catalog.is_alive}
        return {
            name: Response(status=Response.SERVING if up else Response.NOT_SERVING)
            for name, up in serving.items()
        }
