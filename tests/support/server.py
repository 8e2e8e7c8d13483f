"""A real server process on loopback, and a client that checks the promise on every call."""

import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status
from prometheus_client.parser import text_string_to_metric_families

from lastword.v1 import inference_pb2 as pb
from lastword.v1 import inference_pb2_grpc, models_pb2, models_pb2_grpc
from tests.support.smollm import ROOT

LASTWORD = (sys.executable, "-m", "lastword")
SCRIPTED = (sys.executable, "-m", "tests.support.scripted_server")
PATIENCE = 120  # seconds; reached only when a test fails

_STATUS_AFTER = {
    pb.STOP_REASON_SHUTDOWN: grpc.StatusCode.UNAVAILABLE,
    pb.STOP_REASON_ERROR: grpc.StatusCode.INTERNAL,
}


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def run_lastword(*arguments, command=LASTWORD, **options):
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE, **options
    )


@dataclass
class Answer:
    started: pb.Started
    deltas: list
    done: pb.Done

    @property
    def reason(self):
        return pb.StopReason.Name(self.done.stop_reason).removeprefix("STOP_REASON_")

    @property
    def text(self):
        return self.done.text

    @property
    def ids(self):
        return list(self.done.token_ids)

    @property
    def pieces(self):
        """The deltas' texts with their kinds, joined where the kind stays the same."""
        runs = itertools.groupby((delta for delta in self.deltas if delta.text), lambda delta: delta.kind)
        return [
            (pb.TextKind.Name(kind).removeprefix("TEXT_KIND_"), "".join(delta.text for delta in run))
            for kind, run in runs
        ]

    @property
    def calls(self):
        return [(call.name, json.loads(call.arguments)) for call in self.done.tool_calls]

    @property
    def logprobs(self):
        return [record for delta in self.deltas for record in delta.logprobs]

    @property
    def prompt_logprobs(self):
        return [record for delta in self.deltas for record in delta.prompt_logprobs]


def streamed_calls(deltas):
    """Joins their pieces. Only a call's first has its id and name."""
    calls = []
    for piece in (delta.tool_call for delta in deltas if delta.HasField("tool_call")):
        assert bool(piece.id) == bool(piece.name) == (piece.index == len(calls))
        if piece.id:
            calls.append(pb.ToolCall(id=piece.id, name=piece.name))
        assert piece.index == len(calls) - 1
        calls[-1].arguments += piece.arguments
    return calls


def _read_to_end(call, already_read):
    responses = list(already_read)
    try:
        responses.extend(call)
    except grpc.RpcError:
        if not responses:
            raise
    assert call.code() == _STATUS_AFTER.get(responses[-1].done.stop_reason, grpc.StatusCode.OK)
    return responses


def finish_embedding(call, *already_read):
    """Reads an Embed call to its end, holds it to the promise, and gives its embeddings and its `done`."""
    *batches, last = _read_to_end(call, already_read)
    assert last.HasField("done")
    assert all(batch.batch.embeddings and batch.ByteSize() < 1 << 20 for batch in batches)
    embeddings = [embedding for batch in batches for embedding in batch.batch.embeddings]
    assert [embedding.index for embedding in embeddings] == list(range(len(embeddings)))
    assert last.done.usage.prompt_token_count == sum(embedding.token_count for embedding in embeddings)
    return embeddings, last.done


def finish(call, *already_read, ids=(), text=""):
    """Reads a Generate call to its end, and holds it to the promise. A resume began with `ids` and `text`."""
    responses = _read_to_end(call, already_read)
    kinds = [response.WhichOneof("event") for response in responses]
    assert kinds == ["started", *["delta"] * (len(kinds) - 2), "done"]
    answer = Answer(
        responses[0].started, [response.delta for response in responses[1:-1]], responses[-1].done
    )
    assert text + "".join(delta.text for delta in answer.deltas) == answer.text
    assert [*ids, *(token_id for delta in answer.deltas for token_id in delta.token_ids)] == answer.ids
    assert all(0 < delta.ByteSize() < 1 << 20 for delta in answer.deltas)
    assert all(bool(delta.kind) == bool(delta.text) for delta in answer.deltas)
    of_the_answer = itertools.dropwhile(lambda delta: not (delta.token_ids or delta.text), answer.deltas)
    assert not any(delta.prompt_logprobs for delta in of_the_answer)
    assert answer.done.usage.completion_token_count == len(answer.ids)
    if not text:
        whole, streamed = list(answer.done.tool_calls), streamed_calls(answer.deltas)
        assert streamed[: len(whole)] == whole
        assert len(streamed) == len(whole) or answer.reason != "TOOL_CALLS"
    return answer


@dataclass
class Refused:
    code: str
    reason: str
    field: str
    message: str
    trailers: dict


def refusal_of(attempt):
    with pytest.raises(grpc.RpcError) as caught:
        attempt()
    error, info = caught.value, error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(error).details[0].Unpack(info)
    assert len(error.details()) < 600
    return Refused(
        error.code().name,
        info.reason,
        info.metadata["field"],
        error.details(),
        dict(error.trailing_metadata()),
    )


class Client:
    def __init__(self, channel, metadata=()):
        self.channel, self.metadata = channel, metadata
        self.inference = inference_pb2_grpc.InferenceServiceStub(channel)
        self.model_service = models_pb2_grpc.ModelServiceStub(channel)
        self.health = health_pb2_grpc.HealthStub(channel)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()

    def call(self, timeout=PATIENCE, **fields):
        return self.inference.Generate(pb.GenerateRequest(**fields), timeout=timeout, metadata=self.metadata)

    def generate(self, **fields):
        return finish(self.call(**fields))

    def embed_call(self, **fields):
        return self.inference.Embed(pb.EmbedRequest(**fields), timeout=PATIENCE, metadata=self.metadata)

    def embed(self, **fields):
        return finish_embedding(self.embed_call(**fields))

    def rerank(self, **fields):
        return self.inference.Rerank(pb.RerankRequest(**fields), timeout=PATIENCE, metadata=self.metadata)

    def classify(self, **fields):
        return self.inference.Classify(pb.ClassifyRequest(**fields), timeout=PATIENCE, metadata=self.metadata)

    def prompt_ids(self, **fields):
        request = pb.TokenizeRequest(**fields)
        return list(self.inference.Tokenize(request, timeout=PATIENCE, metadata=self.metadata).token_ids)

    def text_of(self, **fields):
        request = pb.DetokenizeRequest(**fields)
        return self.inference.Detokenize(request, timeout=PATIENCE, metadata=self.metadata).text

    def refusal(self, **fields):
        return refusal_of(lambda: next(self.call(**fields)))

    def models(self):
        return {model.name: model for model in self.ask("ListModels").models}

    def ask(self, method, **fields):
        """Calls a method of ModelService."""
        request = getattr(models_pb2, f"{method}Request")(**fields)
        return getattr(self.model_service, method)(request, timeout=PATIENCE, metadata=self.metadata)

    def with_headers(self, **headers):
        return Client(self.channel, tuple(headers.items()))

    def status(self, service=""):
        status = self.health.Check(health_pb2.HealthCheckRequest(service=service), timeout=PATIENCE).status
        return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


class Server(Client):
    def __init__(self, *flags, command=LASTWORD, env=None, cwd=ROOT, wait=True):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed on exit)
        self.process = subprocess.Popen(
            [*command, "serve", "--grpc-port", "0", "--metrics-port", "0", *map(str, flags)],
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=os.environ | (env or {}),
            cwd=cwd,
        )
        try:
            self.address, self.probes = self.wait_for_log(r"gRPC on (\S+) and for probes on (\S+\d)").groups()
            if wait:
                self.wait_for_log("start-up is over")
        except BaseException:
            self.process.kill()
            raise
        super().__init__(grpc.insecure_channel(self.address))

    def connect(self, options=()):
        """Another client, on a connection of its own."""
        return Client(grpc.insecure_channel(self.address, [("grpc.use_local_subchannel_pool", 1), *options]))

    def __exit__(self, *exception):
        self.channel.close()
        self.process.kill()
        self.process.wait()
        print(self.log)
        self._output.close()

    @property
    def log(self):
        return self.log_from(0).decode(errors="replace")

    def log_from(self, offset):
        return os.pread(self._output.fileno(), 1 << 26, offset)

    def probe(self, path):
        """The status and body of a GET on the metrics port."""
        with closing(http.client.HTTPConnection(self.probes, timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.probe("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def leave(self, call):
        """Cancels the last open call. The server hears of that later, and the next test must find it idle."""
        call.cancel()
        wait_for(lambda: not self.ask("GetLoad").running_request_count)

    def wait_for_log(self, pattern):
        wait_for(lambda: self.process.poll() is not None or re.search(pattern, self.log))
        found = re.search(pattern, self.log)
        assert found, self.log
        return found
