"""What a request tells a chat template, besides its messages and tools."""

from typing import Any

from google.protobuf import struct_pb2

from lastword.core.errors import invalid, quoted
from lastword.core.limits import check_range
from lastword.requests.checks import check_text_size, read_object
from lastword.requests.model import Generator, Model
from lastword.text.chat_template import ChatTemplate
from lastword.v1 import inference_pb2 as pb

ChatProto = pb.GenerateRequest | pb.TokenizeRequest

THINKING_SWITCHES = ("enable_thinking", "thinking")
"""Qwen's and SmolLM3's has the first name, and DeepSeek's and Granite's the second."""

_CHAT_FIELDS = (
    "chat_template_kwargs",
    "chat_template_kwargs_json",
    "reasoning_effort",
    "tools",
    "continue_final_message",
    "add_generation_prompt",
)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def check_chat_fields(proto: ChatProto) -> None:
    for field in _CHAT_FIELDS:
        if getattr(proto, field) and not proto.messages:
            raise invalid(field, "has no effect without messages")


def variables_size(proto: ChatProto) -> int:
    return proto.chat_template_kwargs.ByteSize() + len(proto.chat_template_kwargs_json.encode())


def read_variables(proto: ChatProto, model: Model) -> dict[str, Any]:
    check_text_size("messages", variables_size(proto), model)
    if not proto.chat_template_kwargs_json:
        field = "chat_template_kwargs"
        given = _plain(struct_pb2.Value(struct_value=proto.chat_template_kwargs))
    elif proto.chat_template_kwargs:
        raise invalid(
            "chat_template_kwargs_json", "cannot be set together with chat_template_kwargs: set one"
        )
    else:
        field = "chat_template_kwargs_json"
        given = read_object(field, proto.chat_template_kwargs_json)
    for name in ("messages", "tools") if proto.tools else ("messages",):
        if name in given:
            raise invalid(field, f"cannot set {name}: use the {name} field")
    template = model.chat_template if isinstance(model, Generator) else None
    if given.get("documents") and template and "documents" not in template.variables:
        raise invalid("documents", "would be left out by this model's chat template: put them in a message")
    if proto.HasField("add_generation_prompt"):
        given["add_generation_prompt"] = proto.add_generation_prompt
    return {**_effort(proto.reasoning_effort, template), **given}


def _effort(effort: str, template: ChatTemplate | None) -> dict[str, Any]:
    """A template may refuse a level that it does not know. It then gets the nearest, the higher of two."""
    if not effort:
        return {}
    if effort not in _EFFORTS:
        raise invalid("reasoning_effort", f"must be one of {', '.join(_EFFORTS)}, not {quoted(effort)}")
    switches = dict.fromkeys(THINKING_SWITCHES, effort != "none")
    if template and "reasoning_effort" in template.variables:
        others = sorted(_EFFORTS[:0:-1], key=lambda each: abs(_EFFORTS.index(each) - _EFFORTS.index(effort)))
        known = (
            each
            for each in (effort, *others)
            if template.trial("user", switches | {"reasoning_effort": each})
        )
        effort = next(known, effort)
    return switches | {"reasoning_effort": effort}


def _plain(value: struct_pb2.Value) -> Any:
    """A Struct has only floats, but a template would print 2 as 2.0."""
    match value.WhichOneof("kind"):
        case "struct_value":
            return {key: _plain(item) for key, item in sorted(value.struct_value.fields.items())}
        case "list_value":
            return [_plain(item) for item in value.list_value.values]
        case "number_value":
            check_range("chat_template_kwargs", value.number_value)
            return int(value.number_value) if value.number_value.is_integer() else value.number_value
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
    return None
