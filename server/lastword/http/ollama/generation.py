"""/api/generate and /api/chat"""

import re

from aiohttp import web

from lastword.core.errors import invalid
from lastword.core.requests import Task
from lastword.http import unsupported
from lastword.http.constraints import ANY_OBJECT
from lastword.http.content import message_of, name_images, read_image
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.generation import Job, generate
from lastword.http.messages import continue_last_message, read_messages
from lastword.http.ollama.keep_alive import KeepAlive
from lastword.http.ollama.replies import OllamaWriter
from lastword.http.raw_images import with_images
from lastword.http.settings import read_logprobs, read_settings
from lastword.http.thinking import switch_thinking
from lastword.http.tools import read_tools
from lastword.v1 import inference_pb2 as pb

_IMAGE_MARKER = re.compile(r"\[img-\d+]")


async def complete(exchange: Exchange) -> web.StreamResponse:
    job, keep_alive = await exchange.read(_read_prompt)
    return await _answer(exchange, job, keep_alive, is_chat=False)


async def chat(exchange: Exchange) -> web.StreamResponse:
    job, keep_alive = await exchange.read(_read_chat)
    return await _answer(exchange, job, keep_alive, is_chat=True)


async def _answer(
    exchange: Exchange, job: Job, keep_alive: KeepAlive, *, is_chat: bool
) -> web.StreamResponse:
    proto, writer = job.proto, OllamaWriter(keep_alive, is_chat=is_chat)
    if not (proto.prompt or proto.parts or proto.messages or proto.suffix):
        return exchange.reply(writer.without_answer(await keep_alive.load_or_unload(exchange)))
    model = await keep_alive.load(exchange)
    proto.model = keep_alive.our_name
    if not (is_chat or model.chat_template) and proto.messages and not proto.messages[-1].parts:
        proto.prompt = "\n\n".join(message.content for message in proto.messages)
        proto.ClearField("messages")
    if not proto.messages:
        proto.ClearField("chat_template_kwargs_json")
        proto.ClearField("reasoning_effort")
        proto.ClearField("max_reasoning_tokens")
    if proto.HasField("keep_tokens") and not 0 <= proto.keep_tokens <= model.context_length - 2:
        proto.keep_tokens = model.context_length - 2  # -1 is for all, and so is any more than there can be
    try:
        return await generate(exchange, job, writer)
    finally:
        keep_alive.apply_keep_alive(exchange)


def _read_prompt(fields: Fields) -> tuple[Job, KeepAlive]:
    job, keep_alive = _read_common(fields)
    proto, is_raw = job.proto, fields.flag("raw")
    if suffix := fields.text("suffix"):
        proto.suffix = suffix
    prompt = fields.text("prompt", becomes="messages")
    if is_raw:
        fields.forbid("system", "raw leaves out the template that would show it")
    if suffix:
        fields.forbid("images", "a prompt with a suffix is all text")
    images = list(fields.items("images"))
    if is_raw and images:
        fields.rename("parts", "prompt")
        proto.parts.extend(_raw_parts(fields, prompt, images))
    elif is_raw or suffix:
        proto.prompt = prompt
    elif prompt or images:
        if system := fields.text("system"):
            proto.messages.add(role="system", content=system)
        proto.messages.append(message_of([*map(read_image, images), prompt], role="user"))
        name_images(fields, proto)
    if fields.flag("truncate") and not proto.overflow:
        proto.overflow = pb.OVERFLOW_TRUNCATE
    return job, keep_alive


def _raw_parts(fields: Fields, prompt: str, images: list[Value]) -> list[pb.Part]:
    if _IMAGE_MARKER.findall(prompt) != [f"[img-{index}]" for index in range(len(images))]:
        raise invalid("prompt", "is raw, so it must show where each image goes: [img-0], [img-1] and so on")
    return with_images(fields, _IMAGE_MARKER.split(prompt), images)


def _read_chat(fields: Fields) -> tuple[Job, KeepAlive]:
    job, keep_alive = _read_common(fields)
    if messages := fields.take("messages"):
        read_messages(fields, messages, job.proto)
        continue_last_message(job.proto)
    read_tools(fields, job.proto)
    if fields.flag("truncate", default=True) and not job.proto.overflow:
        job.proto.overflow = pb.OVERFLOW_DROP_MESSAGES
    return job, keep_alive


def _read_common(fields: Fields) -> tuple[Job, KeepAlive]:
    unsupported.refuse(fields, unsupported.OLLAMA)
    keep_alive = KeepAlive.read(fields, Task.GENERATE)
    proto, options = pb.GenerateRequest(), fields.inner("options")
    read_settings(options, proto)
    if proto.max_tokens == 0:
        proto.ClearField("max_tokens")
    if kept := options.take("num_keep"):
        proto.keep_tokens = kept.integer()
    read_logprobs(fields, proto)
    if (shape := fields.take("format", becomes="json_schema")) and shape.raw != "":
        if isinstance(shape.raw, str):
            shape.one_of("json")
        proto.json_schema = ANY_OBJECT if shape.raw == "json" else shape.json_text()
    if think := fields.take("think", becomes="reasoning_effort"):
        if isinstance(think.raw, str):
            proto.reasoning_effort = think.text()
        else:
            switch_thinking(proto, is_on=think.flag())
    if fields.flag("shift"):
        proto.overflow = pb.OVERFLOW_SHIFT
    return Job(proto, streams=fields.flag("stream", default=True)), keep_alive
