"""/v1/responses, with nothing stored: each request carries its whole conversation."""

from aiohttp import web

from lastword.http import unsupported
from lastword.http.body import Json
from lastword.http.constraints import read_constraint
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.generation import Job, Writer, generate
from lastword.http.openai.response_writer import ResponseWriter
from lastword.http.prompts import (
    read_arguments,
    read_content,
    read_effort,
    read_message,
    read_template_variables,
    read_tools,
)
from lastword.http.settings import read_logprobs, read_settings
from lastword.v1 import inference_pb2 as pb

_ITEMS = ("message", "function_call", "function_call_output", "reasoning")
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": None,
    "parallel_tool_calls": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "truncation": "disabled",
}


async def create(exchange: Exchange) -> web.StreamResponse:
    return await generate(exchange, *await exchange.read(_read))


def _read(fields: Fields) -> tuple[Job, Writer]:
    unsupported.refuse(fields, unsupported.RESPONSES)
    echoed = _echoed(fields)
    fields.skip("store", "metadata")
    proto = pb.GenerateRequest(model=fields.text("model"))
    if instructions := fields.text("instructions"):
        proto.messages.add(role="system", content=instructions)
    _read_input(fields.need("input", becomes="messages"), proto)
    read_settings(fields, proto)
    read_tools(fields, proto)
    read_template_variables(fields, proto)
    read_effort(fields, proto)
    read_logprobs(fields, proto)
    if "message.output_text.logprobs" in [item.text() for item in fields.items("include")]:
        proto.MergeFrom(pb.GenerateRequest(logprobs=proto.logprobs))
    text = fields.inner("text")
    unsupported.refuse(text, unsupported.VERBOSITY)
    read_constraint(fields, proto, text.take("format"))
    if (truncation := fields.take("truncation")) and truncation.one_of("auto", "disabled") == "auto":
        proto.overflow = pb.OVERFLOW_DROP_MESSAGES
    return Job(proto, streams=fields.flag("stream")), ResponseWriter(echoed)


def _echoed(fields: Fields) -> Json:
    """A response repeats its request's settings."""
    return {name: fields.copy_of(name, default) for name, default in _ECHOED.items()}


def _read_input(given: Value, proto: pb.GenerateRequest) -> None:
    if not given.raw:
        given.refuse("is empty: send text or messages")
    if isinstance(given.raw, str):
        proto.messages.add(role="user", content=given.text())
        return
    for item in given.items():
        _read_item(item.fields(), proto)


def _read_item(item: Fields, proto: pb.GenerateRequest) -> None:
    kind = item.take("type")
    if kind and kind.raw == "item_reference":
        kind.refuse(f"cannot be item_reference: {unsupported.STATELESS}")
    item.skip("id", "status")
    item.forbid("namespace", "tools have plain names")
    match kind.one_of(*_ITEMS) if kind else "message":
        case "message":
            proto.messages.append(read_message(item))
        case "function_call":
            # A turn's text and each of its calls are items of their own, but one message to a template.
            if not proto.messages or proto.messages[-1].role != "assistant":
                proto.messages.add(role="assistant")
            proto.messages[-1].tool_calls.add(
                id=item.need("call_id").text(), name=item.need("name").text(), arguments=read_arguments(item)
            )
        case "function_call_output":
            output = read_content(item.take("output"))
            proto.messages.add(
                role="tool", content=output, tool_call_id=item.text("call_id"), name=item.text("name")
            )
