"""Puts a request's settings, under vLLM's names, into our messages. Ranges are checked by the service."""

import json
from datetime import timedelta
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from lastword.core.errors import first_line, invalid, quoted
from lastword.core.limits import check_bytes
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.tensors import EMBEDDING_REQUEST, SAMPLING
from lastword.system.stopping import may_stop
from lastword.v1 import inference_pb2 as pb

_JSON_BYTES = 256 << 10

_PRIORITY_LEVELS = 1000
_LONGEST_TIMEOUT = 10**15  # microseconds, or 31 years

CLASSIFICATION = "classification"

# A final response is always sent, so there is no need to ask for one.
_OF_TRITON = ("priority", "timeout", "triton_enable_empty_final_response")
_OF_ANSWER = (
    "max_tokens",
    "min_tokens",
    "stop",
    "stop_token_ids",
    "ignore_eos",
    "skip_special_tokens",
    "logprobs",
)
_CONSTRAINTS = ("structured_outputs", "guided_decoding")  # vLLM's name, and its older one
_OF_SAMPLING = tuple(field.name for field in pb.Sampling.DESCRIPTOR.fields)
_OF_EMBEDDING = ("normalize", "dimensions", "truncate", "prompt_name")
_OF_CLASSIFYING = ("truncate", "raw_scores")

_KINDS = {
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_DOUBLE: "a number",
    FieldDescriptor.TYPE_INT32: "a 32-bit integer",
    FieldDescriptor.TYPE_UINT64: "an integer from 0 to 2^64 - 1",
    FieldDescriptor.TYPE_STRING: "text",
}


def priority(request: triton.ModelInferRequest) -> int:
    """Triton's levels run down from 1, and 0 is none."""
    level = _whole_parameter(request, "priority")
    return level and max(_PRIORITY_LEVELS + 1 - level, 1)


def timeout(request: triton.ModelInferRequest) -> timedelta:
    """Zero is none."""
    return timedelta(microseconds=min(_whole_parameter(request, "timeout"), _LONGEST_TIMEOUT))


def set_sampling(proto: pb.GenerateRequest, request: triton.ModelInferRequest, json_text: str) -> None:
    for name, value in (_parameters(request) | _parse(SAMPLING.name, json_text)).items():
        if value is None or (name in ("n", "best_of") and value in (1, "1")):
            continue  # these ask for what we do anyway
        _check_known(name, (*_OF_ANSWER, *_OF_SAMPLING, *_CONSTRAINTS))
        if name in _CONSTRAINTS:
            _set_constraint(proto, name, _parse(name, value))
        elif name == "logit_bias":
            _set_biases(proto.sampling, value)
        elif name == "top_k" and value in (-1, "-1"):  # vLLM's word for no limit
            proto.sampling.top_k = 0
        else:
            _set(proto if name in _OF_ANSWER else proto.sampling, name, value)


def set_embedding(proto: pb.EmbedRequest, request: triton.ModelInferRequest) -> None:
    for name, value in _parameters(request).items():
        _check_known(name, _OF_EMBEDDING)
        _set(proto, name, value)


def set_classifying(proto: pb.ClassifyRequest, request: triton.ModelInferRequest) -> None:
    for name, value in _parameters(request).items():
        _check_known(name, _OF_CLASSIFYING)
        _set(proto, name, value)


def class_count(request: triton.ModelInferRequest) -> int:
    """How many labels Triton's classification extension asks for. Zero if it is not used."""
    given = (each.parameters[CLASSIFICATION] for each in request.outputs if CLASSIFICATION in each.parameters)
    if type(count := next(map(_value, given), 0)) is not int or count < 0:
        raise invalid(CLASSIFICATION, "must be an integer from 0 up")
    return count


def set_embedding_request(proto: pb.EmbedRequest, json_text: str) -> None:
    field = EMBEDDING_REQUEST.name
    given = _parse(field, json_text)
    for name in given:
        _check_known(name, ("input", "pooling_params"), field)
    if not isinstance(given.get("input"), str):
        raise invalid(f"{field}.input", "must be one text, since token ids may be another model's")
    _set(proto, "texts", given["input"])
    for name, value in _parse("pooling_params", given.get("pooling_params") or {}).items():
        _check_known(name, ("dimensions",), "pooling_params")
        _set(proto, name, value[0] if isinstance(value, list) and len(value) == 1 else value)


def _parameters(request: triton.ModelInferRequest) -> dict[str, Any]:
    given = {name: _value(parameter) for name, parameter in request.parameters.items()}
    return {name: value for name, value in given.items() if value is not None and name not in _OF_TRITON}


def _value(parameter: triton.InferParameter) -> Any:
    choice = parameter.WhichOneof("parameter_choice")
    return choice and getattr(parameter, choice)


def _whole_parameter(request: triton.ModelInferRequest, name: str) -> int:
    value = _value(request.parameters[name]) if name in request.parameters else 0
    if type(value) is not int or value < 0:
        raise invalid(name, "must be an integer from 0 up")
    return value


def _parse(field: str, given: Any) -> dict[str, Any]:
    """Takes an object, or its JSON."""
    if isinstance(given, str):
        check_bytes(field, len(given.encode(errors="replace")), _JSON_BYTES)
        try:
            given = json.loads(given or "{}")
        except (ValueError, RecursionError) as error:
            raise invalid(field, f"is not JSON: {first_line(error)}") from None
    if not isinstance(given, dict):
        raise invalid(field, "must be a JSON object")
    return given


def _check_known(name: str, known: tuple[str, ...], field: str = "parameters") -> None:
    if name not in known:
        raise invalid(field, f"may set only {', '.join(known)}, not {quoted(name)}")


def _set_constraint(proto: pb.GenerateRequest, field: str, given: dict[str, Any]) -> None:
    """vLLM's clients send every option, and the unused ones as null or false."""
    used = {name: value for name, value in given.items() if value is not None and value is not False}
    for name, value in used.items():
        _check_known(name, ("json", "json_object", "regex", "grammar", "choice"), field)
        if len(used) > 1:
            raise invalid(field, "must set only one constraint")
        match name:
            case "json":
                _set(proto, "json_schema", json.dumps(value) if isinstance(value, dict) else value)
            case "json_object":
                proto.json_schema = '{"type": "object"}'
            case "choice":
                proto.choices.SetInParent()
                _set(proto.choices, "values", value, within="choice.")
            case _:
                _set(proto, name, value)


def _set_biases(sampling: pb.Sampling, biases: Any) -> None:
    if not isinstance(biases, dict):
        raise invalid("logit_bias", 'must map token ids to numbers, such as {"42": -100}')
    for token_id, bias in biases.items():
        entry = sampling.logit_bias.add()
        _set(entry, "token_id", token_id, within="logit_bias.")
        _set(entry, "bias", bias, within="logit_bias.")


def _set(message: Message, name: str, value: Any, within: str = "") -> None:
    """A value may be spelt as a string, as Triton's own examples do, and one item may stand for a list."""
    may_stop()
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
