"""/v1/messages and /v1/messages/count_tokens"""

from aiohttp import web

from lastword.core.errors import invalid
from lastword.http import unsupported
from lastword.http.anthropic.conversation import Conversation
from lastword.http.anthropic.tools import Toolbox
from lastword.http.anthropic.writer import MessageWriter
from lastword.http.content import name_images
from lastword.http.counting import prompt_ids
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job, Writer, generate
from lastword.http.messages import read_template_settings
from lastword.http.settings import read_settings
from lastword.http.thinking import read_thinking
from lastword.v1 import inference_pb2 as pb


async def create(exchange: Exchange) -> web.StreamResponse:
    return await generate(exchange, *await exchange.read(_read))


async def count_tokens(exchange: Exchange) -> web.Response:
    job, _ = await exchange.read(_read)
    return exchange.reply({"input_tokens": len(await prompt_ids(exchange, job.proto))})


def _read(fields: Fields) -> tuple[Job, Writer]:
    unsupported.refuse(fields, unsupported.ANTHROPIC)
    fields.skip("cache_control", "metadata", "service_tier", "context_management")
    proto = pb.GenerateRequest(model=fields.text("model"))
    read_settings(fields, proto)
    if proto.HasField("max_tokens") and not proto.max_tokens:
        proto.prompt_logprobs = 0  # it only fills the cache, and only a prompt that is scored needs no answer

    toolbox = Toolbox(fields)
    conversation = Conversation(fields, toolbox)
    proto.messages.extend(conversation.messages)
    name_images(fields, proto)
    if fields.image_paths and proto.HasField("max_tokens") and not proto.max_tokens:
        raise invalid("max_tokens", "must be at least 1 where there are images")
    toolbox.read_choice(proto)
    read_template_settings(fields, proto, continues=True)

    output = fields.inner("output_config")
    if shape := output.take("format") or fields.take("output_format"):
        (holder := shape.fields()).need("type").one_of("json_schema")
        proto.json_schema = holder.need("schema", becomes="json_schema").json_text()
    effort = output.text("effort", becomes="reasoning_effort")
    proto.reasoning_effort = conversation.effort or effort
    read_thinking(thinking := fields.inner("thinking"), proto)
    writer = MessageWriter(proto.stop, hides_thoughts=thinking.text("display") == "omitted")
    return Job(proto, streams=fields.flag("stream")), writer
