"""Puts the gRPC server together."""

import logging
import math
from typing import Any

import grpc
from grpc_health.v1 import health_pb2_grpc

from lastword.core import limits
from lastword.rpc.health import Health
from lastword.rpc.intake import Intake
from lastword.rpc.load_reports import LoadReports
from lastword.rpc.reflection import add_reflection
from lastword.rpc.services import InferenceService, ModelService
from lastword.rpc.status import has_left
from lastword.rpc.triton.protocol_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from lastword.rpc.triton.service import TritonService
from lastword.rpc.triton.statistics import Statistics
from lastword.service import Catalog
from lastword.service.calls import CallTracker
from lastword.service.inference import Inference
from lastword.service.models import Models
from lastword.system.open_files import connection_limits
from lastword.v1 import inference_pb2_grpc, models_pb2_grpc

_SERVICES = (
    "lastword.v1.InferenceService",
    "lastword.v1.ModelService",
    "inference.GRPCInferenceService",
    "grpc.health.v1.Health",
)

_PROBES = "Check", "Watch", "ServerLive", "ServerReady", "ModelReady"
_REGISTERED = *_PROBES, "Generate", "Embed", "Rerank", "ModelInfer"

_NO_LIMIT = 2**31 - 1

# gRPC ignores an option that it does not know, so each of these has a test of its effect.
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would share our port without a word
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    # By default a client that pings more often than every five minutes is dropped.
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_permit_without_calls", 1),
    # Beyond these, calls that the event loop has yet to look at get a bare CANCELLED.
    ("grpc.server.max_pending_requests", _NO_LIMIT),
    ("grpc.server.max_pending_requests_hard_limit", _NO_LIMIT),
    ("grpc.server_max_unrequested_time_in_server", 3600),
    # Or it would widen every call's window to megabytes, and take in requests that Intake has not asked for.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.per_message_decompression", 0),  # which is left to Intake
    ("grpc.server_handshake_timeout_ms", limits.SILENT_SECONDS * 1000),
)


class _Registry:
    """gRPC has a queue of calls for each registered method, and looks at every queue for each call.

    So only probes and the busiest methods are registered. The rest share the queue of generic handlers.
    """

    def __init__(self, server: grpc.aio.Server) -> None:
        self._server: Any = server
        self.add_generic_rpc_handlers = server.add_generic_rpc_handlers

    def add_registered_method_handlers(self, service: str, handlers: dict[str, object]) -> None:
        chosen = {name: handler for name, handler in handlers.items() if name in _REGISTERED}
        self._server.add_registered_method_handlers(service, chosen)


def create_server(
    catalog: Catalog,
    tracker: CallTracker,
    inference: Inference,
    models: Models,
    statistics: Statistics,
    reports: LoadReports,
    max_connection_age: float | None,
) -> grpc.aio.Server:
    """An aged connection takes no new calls, and stays open for as long as its streams last."""
    age = [("grpc.max_connection_age_ms", math.ceil(max_connection_age * 1000))] if max_connection_age else []
    connections = ("grpc.max_allowed_incoming_connections", connection_limits().grpc)
    server = grpc.aio.server(options=[*_OPTIONS, *age, connections], interceptors=[Intake(tracker)])
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    replies = tracker.replies
    registry: Any = _Registry(server)
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(
        InferenceService(inference, reports, replies), registry
    )
    models_pb2_grpc.add_ModelServiceServicer_to_server(ModelService(models, reports, replies), registry)
    triton = TritonService(catalog, tracker, inference, models, statistics, reports)
    add_GRPCInferenceServiceServicer_to_server(triton, registry)
    health_pb2_grpc.add_HealthServicer_to_server(Health(catalog, _SERVICES), registry)
    reports.add_to(server)
    add_reflection(server, _SERVICES)
    return server


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not (record.exc_info and has_left(record.exc_info[1]))
