"""Stands between a client and a real server, and spoils streams at exact points.

Each call takes the next of the relay's plans, or is passed on whole if none is left. A plan is given the
server's responses and the call's context, and yields what the client gets.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2_grpc

from lastword.v1 import inference_pb2 as pb
from lastword.v1 import inference_pb2_grpc
from tests.support.server import PATIENCE

_OPTIONS = (("grpc.so_reuseport", 0), ("grpc.http2.min_ping_interval_without_data_ms", 500))


class Relay(inference_pb2_grpc.InferenceServiceServicer):
    """`server` may be a function of a call's metadata. One that is not serving is a client's last choice."""

    def __init__(self, server, *plans, is_serving=True, at="127.0.0.1:0", credentials=None):
        self.requests, self.metadata, self.seconds_left = [], [], []
        self._route, self._plans = server if callable(server) else lambda _: server, iter(plans)
        self._server = grpc.server(ThreadPoolExecutor(8), options=_OPTIONS)
        inference_pb2_grpc.add_InferenceServiceServicer_to_server(self, self._server)
        healths = health.HealthServicer()
        healths.set("", "SERVING" if is_serving else "NOT_SERVING")
        health_pb2_grpc.add_HealthServicer_to_server(healths, self._server)
        self.address = self.listen(at, credentials)

    def listen(self, at="127.0.0.1:0", credentials=None):
        server = self._server
        port = server.add_secure_port(at, credentials) if credentials else server.add_insecure_port(at)
        return at.removesuffix(":0") + f":{port}" if at.endswith(":0") else at

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()

    def Generate(self, request, context):
        return self._pass_on("Generate", request, context)

    def Embed(self, request, context):
        return self._pass_on("Embed", request, context)

    def Rerank(self, request, context):
        [response] = self._pass_on("Rerank", request, context)
        return response

    def _pass_on(self, method, request, context):
        metadata = dict(context.invocation_metadata())
        self.requests.append(request)
        self.metadata.append(metadata)
        self.seconds_left.append(context.time_remaining())

        def responses():
            reply = getattr(self._route(metadata).inference, method)(request, timeout=PATIENCE)
            yield from [reply] if method == "Rerank" else reply

        try:
            yield from next(self._plans, whole)(responses(), context)
        except grpc.RpcError as error:
            context.set_trailing_metadata(error.trailing_metadata())
            context.abort(error.code(), error.details())


def whole(responses, context):
    return responses


def cut(token_count, text="", status="UNAVAILABLE", *, done=None, pause=0):
    """Lets through `started`, this many ids and this text, however the server grouped them."""

    def plan(responses, context):
        started, *rest = responses
        ids = [token_id for response in rest for token_id in response.delta.token_ids][:token_count]
        assert "".join(response.delta.text for response in rest).startswith(text)
        yield started
        if ids or text:
            yield pb.GenerateResponse(delta={"token_ids": ids, "text": text})
        time.sleep(pause)
        if done:
            yield pb.GenerateResponse(
                done={"stop_reason": f"STOP_REASON_{done}", "text": text, "token_ids": ids}
            )
        _end(context, status)

    return plan


def refuse(status, reason="", pushback_ms=None):
    def plan(responses, context):
        details = status_pb2.Status(code=grpc.StatusCode[status].value[0], message="cut by the relay")
        details.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason))
        pushback = [] if pushback_ms is None else [("grpc-retry-pushback-ms", str(pushback_ms))]
        context.set_trailing_metadata([("grpc-status-details-bin", details.SerializeToString()), *pushback])
        _end(context, status)

    return plan


def without_done(status):
    def plan(responses, context):
        yield from list(responses)[:-1]
        _end(context, status)

    return plan


def whole_then(status):
    def plan(responses, context):
        yield from responses
        _end(context, status)

    return plan


def silence(responses, context):
    """Starts, and says no more until the caller has left."""
    yield next(iter(list(responses)))
    left = threading.Event()
    if context.add_callback(left.set):
        left.wait(PATIENCE)


def _end(context, status):
    if status != "OK":
        context.abort(grpc.StatusCode[status], "cut by the relay")
