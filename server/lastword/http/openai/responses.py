"""/v1/responses, with nothing stored: each request carries its whole conversation."""

from functools import partial

from aiohttp import web

from lastword.http import unsupported
from lastword.http.body import Json
from lastword.http.constraints import read_constraint
from lastword.http.content import name_images
from lastword.http.counting import prompt_ids
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job, Writer, generate
from lastword.http.messages import read_template_settings
from lastword.http.openai.references import sends_references
from lastword.http.openai.response_input import Input
from lastword.http.openai.response_writer import ResponseWriter
from lastword.http.settings import read_logprobs, read_settings
from lastword.http.thinking import read_reasoning
from lastword.http.tools import read_choice
from lastword.v1 import inference_pb2 as pb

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
    may_refer = sends_references(exchange.request.headers.get("User-Agent", ""))
    return await generate(exchange, *await exchange.read(partial(_read, may_refer=may_refer)))


async def count_tokens(exchange: Exchange) -> web.Response:
    job, _ = await exchange.read(_read)
    count = len(await prompt_ids(exchange, job.proto))
    return exchange.reply({"object": "response.input_tokens", "input_tokens": count})


def _read(fields: Fields, *, may_refer: bool = False) -> tuple[Job, Writer]:
    unsupported.refuse(fields, unsupported.RESPONSES)
    echoed = {name: fields.copy_of(name, default) for name, default in _ECHOED.items()}
    fields.skip("metadata", "client_metadata", "prompt_cache_key")
    given = Input(fields)
    proto = pb.GenerateRequest(model=fields.text("model"), messages=given.messages)
    name_images(fields, proto)
    read_settings(fields, proto)
    origins = read_choice(fields, proto, given.offers)
    read_template_settings(fields, proto)
    read_reasoning(fields, proto)
    proto.reasoning_effort = given.effort or proto.reasoning_effort
    read_logprobs(fields, proto)
    if "message.output_text.logprobs" in [item.text() for item in fields.items("include")]:
        proto.MergeFrom(pb.GenerateRequest(logprobs=proto.logprobs))
    read_constraint(fields, proto, fields.inner("text").take("format"))
    if (truncation := fields.take("truncation")) and truncation.one_of("auto", "disabled") == "auto":
        proto.overflow = pb.OVERFLOW_DROP_MESSAGES
    writer = ResponseWriter(echoed, origins, adds_carrier=fields.flag("store", default=True) and may_refer)
    return Job(proto, streams=fields.flag("stream")), writer
