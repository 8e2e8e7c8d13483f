"""The weighing of a gRPC request. Each character of an input is one byte."""

from google.protobuf.message import DecodeError

from lastword.rpc import wire
from lastword.rpc.triton.protocol_pb2 import ModelInferRequest
from lastword.v1.inference_pb2 import GenerateRequest

WORDS = [*map(chr, [*range(0x40), 0x7F, 0x80, 0xFF]), ":\0", "*\0", "\x80\x80\x80\x80\0", "{:\1\xff|"]


def seeds():
    chat = GenerateRequest(
        messages=[{"role": "user", "parts": [{"text": "é" * 70}, {"image": {"data": b"\xff" * 9}}]}],
        prompt_token_ids=[1, 300, -1],
        sampling={"temperature": 0.5, "seed": 2**63, "logit_bias": [{"token_id": 1, "bias": 2}]},
    )
    tensor = {"name": "a", "shape": [1, 300], "contents": {"bool_contents": [True], "bytes_contents": [b"a"]}}
    infer = ModelInferRequest(inputs=[tensor], parameters={"a": {"int64_param": 1}}, raw_input_contents=[b""])
    for request in (chat, infer):
        yield request.SerializeToString().decode("latin-1")
    yield "{:\1\xff|"  # a group, in which field 7 is no message


def _entries(message):
    count = 0
    for field, value in message.ListFields():
        values = value.values() if hasattr(value, "values") and field.is_repeated else value
        for each in values if field.is_repeated else [value]:
            count += 1 + (_entries(each) if field.message_type else 0)
    return count


def check(text):
    data = text.encode("latin-1", errors="ignore")
    for kind in (GenerateRequest, ModelInferRequest):
        try:
            weight = sum(wire._fields(data, kind.DESCRIPTOR))
        except DecodeError:
            weight = None
        try:
            parsed = kind.FromString(data)
        except DecodeError:
            continue
        assert weight is not None
        assert weight >= 8 * _entries(parsed)
