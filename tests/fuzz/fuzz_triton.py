"""Triton's tensors and settings, through a real server.

An input is JSON: a `request` as protobuf spells it, and its `raw` tensors. Each of those is a list of
elements, which are given their lengths, or a text that is sent as it is.
"""

import functools
import json
import struct

import grpc
from google.protobuf import json_format

from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from tests.fuzz.in_process import server_log
from tests.fuzz.mutations import words_in

_FIELDS = [field.name for each in triton.DESCRIPTOR.message_types_by_name.values() for field in each.fields]
WORDS = [*words_in("rpc/triton/*.py"), *(name for name in _FIELDS if name.endswith(("_param", "_contents")))]
_FAULTS = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAVAILABLE)


def _tensor(name, datatype="BYTES", count=1, **more):
    return {"name": name, "datatype": datatype, "shape": [count], **more}


def seeds():
    settings = {"max_tokens": 2, "temperature": "0.5", "stop": ["a"], "logit_bias": {"7": 1}}
    inputs = [_tensor("text_input"), _tensor("sampling_parameters"), _tensor("stream", "BOOL")]
    for model, tensors, raw in [
        ("model", inputs, [["Hi"], [settings], "\0"]),
        ("model", [_tensor("text_input", contents={"bytes_contents": ["SGk="]})], []),
        ("embedder", [_tensor("text_input", count=2)], [["a", "b"]]),
        ("embedder", [_tensor("text_input")], ["\1\0\0\0a"]),
    ]:
        parameters = {"max_tokens" if model == "model" else "dimensions": {"int64_param": 2}}
        request = {"model_name": model, "inputs": tensors, "parameters": parameters, "outputs": []}
        yield json.dumps({"request": request, "raw": raw})


def _raw(tensor):
    if isinstance(tensor, str):
        return tensor.encode("latin-1", "replace")
    texts = (each if isinstance(each, str) else json.dumps(each) for each in tensor)
    return b"".join(
        struct.pack("<I", len(data := text.encode(errors="surrogatepass"))) + data for text in texts
    )


@functools.cache
def _stub():
    return GRPCInferenceServiceStub(grpc.insecure_channel(server_log().address("gRPC")))


def check(text):
    try:
        given = json.loads(text)
        request = json_format.ParseDict(
            given["request"], triton.ModelInferRequest(), ignore_unknown_fields=True
        )
        request.raw_input_contents.extend(map(_raw, given["raw"]))
    except Exception:  # gRPC would not have sent it
        return
    for send in (
        lambda: _stub().ModelInfer(request),
        lambda: list(_stub().ModelStreamInfer(iter([request]))),
    ):
        try:
            send()
        except grpc.RpcError as error:
            if error.code() in _FAULTS:
                raise
    assert not server_log().errors, server_log().errors[0]
