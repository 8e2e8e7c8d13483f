"""Puts a request's settings, under vLLM's names, into our messages. Ranges are checked by the service."""

import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from lastword.core.errors import first_line, invalid, quoted
from lastword.core.limits import check_bytes
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.tensors import SAMPLING
from lastword.v1 import inference_pb2 as pb

_JSON_BYTES = 256 << 10  # it is parsed on the event loop

_OF_ANSWER = ("max_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos", "skip_special_tokens")
_OF_SAMPLING = tuple(field.name for field in pb.Sampling.DESCRIPTOR.fields)
_OF_EMBEDDING = ("normalize", "dimensions", "truncate", "prompt_name")

_KINDS = {
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_DOUBLE: "a number",
    FieldDescriptor.TYPE_INT32: "a 32-bit integer",
    FieldDescriptor.TYPE_UINT64: "an integer from 0 to 2^64 - 1",
    FieldDescriptor.TYPE_STRING: "text",
}


def set_sampling(proto: pb.GenerateRequest, request: triton.ModelInferRequest, json_text: str) -> None:
    for name, value in (_parameters(request) | _parse(json_text)).items():
        if value is None or (name in ("n", "best_of") and value in (1, "1")):
            continue  # these ask for what we do anyway
        _check_known(name, (*_OF_ANSWER, *_OF_SAMPLING))
        if name == "logit_bias":
            _set_biases(proto.sampling, value)
        elif name == "top_k" and value in (-1, "-1"):  # vLLM's word for no limit
            proto.sampling.top_k = 0
        else:
            _set(proto if name in _OF_ANSWER else proto.sampling, name, value)


def set_embedding(proto: pb.EmbedRequest, request: triton.ModelInferRequest) -> None:
    for name, value in _parameters(request).items():
        _check_known(name, _OF_EMBEDDING)
        _set(proto, name, value)


def _parameters(request: triton.ModelInferRequest) -> dict[str, Any]:
    # A final response is always sent, so there is no need to ask for one.
    return {
        name: getattr(parameter, choice)
        for name, parameter in request.parameters.items()
        if (choice := parameter.WhichOneof("parameter_choice"))
        and name != "triton_enable_empty_final_response"
    }


def _parse(json_text: str) -> dict[str, Any]:
    check_bytes(SAMPLING.name, len(json_text.encode()), _JSON_BYTES)
    try:
        settings = json.loads(json_text or "{}")
    except (ValueError, RecursionError) as error:
        raise invalid(SAMPLING.name, f"is not JSON: {first_line(error)}") from None
    if not isinstance(settings, dict):
        raise invalid(SAMPLING.name, 'must be a JSON object, such as {"max_tokens": 64}')
    return settings


def _check_known(name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        raise invalid("parameters", f"may set only {', '.join(known)}, not {quoted(name)}")


def _set_biases(sampling: pb.Sampling, biases: Any) -> None:
    if not isinstance(biases, dict):
        raise invalid("logit_bias", 'must map token ids to numbers, such as {"42": -100}')
    for token_id, bias in biases.items():
        entry = sampling.logit_bias.add()
        _set(entry, "token_id", token_id, within="logit_bias.")
        _set(entry, "bias", bias, within="logit_bias.")


def _set(message: Message, name: str, value: Any, within: str = "") -> None:
    """A value may be spelt as a string, as Triton's own examples do, and one item may stand for a list."""
    field = message.DESCRIPTOR.fields_by_name[name]
    if field.is_repeated and not isinstance(value, list):
        value = [value]
    if field.type == field.TYPE_BOOL and isinstance(value, str):
        value = {"true": True, "false": False}.get(value.lower(), value)
    try:
        if value is None or isinstance(value, bool) != (field.type == field.TYPE_BOOL):
            raise TypeError  # ParseDict would skip the one, and take true for 1.0
        json_format.ParseDict({name: value}, message)
    except (json_format.ParseError, TypeError, OverflowError):
        kind = f"a list, each item {_KINDS[field.type]}" if field.is_repeated else _KINDS[field.type]
        raise invalid(within + name, f"must be {kind}") from None
