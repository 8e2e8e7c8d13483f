"""Triton's requests and responses, written and read without the server's own code for tensors."""

import json
import struct

from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from tests.support.server import PATIENCE


def packed(*elements):
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


def request(text="Hi", model="model", *, fields=None, settings=None, embedding_request=None, **flags):
    texts = [text] if isinstance(text, str) else text
    proto = triton.ModelInferRequest(model_name=model, **(fields or {}))
    inputs = [("text_input", "BYTES", len(texts), packed(*map(str.encode, texts)))]
    inputs += [(name, "BOOL", 1, bytes([flag])) for name, flag in flags.items()]
    for name, given in (("sampling_parameters", settings), ("embedding_request", embedding_request)):
        if given is not None:
            spelt = given if isinstance(given, str) else json.dumps(given)
            inputs.append((name, "BYTES", 1, packed(spelt.encode())))
    for name, datatype, count, raw in inputs:
        proto.inputs.add(name=name, datatype=datatype, shape=[count])
        proto.raw_input_contents.append(raw)
    return proto


def streamed(request_id, text="Hi", model="model", **settings):
    return request(text, model, fields={"id": request_id}, settings=settings, stream=True)


def ask(server, method, metadata=(), **fields):
    proto = getattr(triton, f"{method}Request")(**fields)
    return getattr(GRPCInferenceServiceStub(server.channel), method)(proto, PATIENCE, metadata)


def infer(server, proto, metadata=()):
    return GRPCInferenceServiceStub(server.channel).ModelInfer(proto, PATIENCE, metadata)


def open_stream(server, requests):
    return GRPCInferenceServiceStub(server.channel).ModelStreamInfer(iter(requests), PATIENCE)


def outputs(response):
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    numbers = {"FP32": "<f", "UINT32": "<I"}
    return {
        output.name: raw[4:].decode()
        if output.datatype == "BYTES"
        else struct.unpack(numbers[output.datatype], raw)[0]
        for output, raw in pairs
    }


def scheduled(**parameters):
    return {"parameters": {name: {"int64_param": value} for name, value in parameters.items()}}


def is_final(message):
    return message.infer_response.parameters["triton_final_response"].bool_param


def endings(messages):
    """Each request's text, and its finish reason or error. Only its last response may be final."""
    by_id = {}
    for message in messages:
        by_id.setdefault(message.infer_response.id, []).append(message)
    results = {}
    for request_id, own in by_id.items():
        assert [is_final(message) for message in own] == [False] * (len(own) - 1) + [True]
        parts = [outputs(message.infer_response) for message in own]
        assert sum("finish_reason" in part for part in parts) == (not own[-1].error_message)
        text = "".join(part.get("text_output", "") for part in parts)
        results[request_id] = (text, own[-1].error_message or parts[-1]["finish_reason"])
    return results
