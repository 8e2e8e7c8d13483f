"""/api/generate and /api/chat"""

from aiohttp import web

from lastword.core.requests import Task
from lastword.http import unsupported
from lastword.http.constraints import ANY_OBJECT
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job, generate
from lastword.http.ollama.keep_alive import Residence
from lastword.http.ollama.replies import OllamaWriter
from lastword.http.prompts import read_messages, read_tools
from lastword.http.settings import read_logprobs, read_settings
from lastword.v1 import inference_pb2 as pb


async def complete(exchange: Exchange) -> web.StreamResponse:
    job, residence = await exchange.read(_read_prompt)
    return await _answer(exchange, job, residence, is_chat=False)


async def chat(exchange: Exchange) -> web.StreamResponse:
    job, residence = await exchange.read(_read_chat)
    return await _answer(exchange, job, residence, is_chat=True)


async def _answer(exchange: Exchange, job: Job, residence: Residence, *, is_chat: bool) -> web.StreamResponse:
    asked, writer = job.asked, OllamaWriter(residence, is_chat=is_chat)
    if not (asked.prompt or asked.messages or asked.suffix):
        return exchange.reply(writer.without_answer(await residence.load_or_unload(exchange)))
    model = await residence.load(exchange)
    if not (is_chat or model.chat_template) and asked.messages:
        asked.prompt = "\n\n".join(message.content for message in asked.messages)
        asked.ClearField("messages")
    if not asked.messages:
        asked.ClearField("chat_template_kwargs")
        asked.ClearField("reasoning_effort")
    if asked.HasField("keep_tokens") and not 0 <= asked.keep_tokens <= model.context_length - 2:
        asked.keep_tokens = model.context_length - 2  # -1 is for all, and so is any more than there can be
    try:
        return await generate(exchange, job, writer)
    finally:
        residence.apply_keep_alive(exchange)


def _read_prompt(fields: Fields) -> tuple[Job, Residence]:
    job, residence = _read_common(fields)
    asked, is_raw = job.asked, fields.flag("raw")
    if suffix := fields.text("suffix"):
        asked.suffix = suffix
    prompt = fields.text("prompt", becomes="messages")
    if is_raw:
        fields.forbid("system", "raw leaves out the template that would show it")
    if is_raw or suffix:
        asked.prompt = prompt
    elif prompt:
        if system := fields.text("system"):
            asked.messages.add(role="system", content=system)
        asked.messages.add(role="user", content=prompt)
    if fields.flag("truncate") and not asked.overflow:
        asked.overflow = pb.OVERFLOW_TRUNCATE
    return job, residence


def _read_chat(fields: Fields) -> tuple[Job, Residence]:
    job, residence = _read_common(fields)
    if messages := fields.take("messages"):
        job.asked.messages.extend(read_messages(messages))
    read_tools(fields, job.asked)
    if fields.flag("truncate", default=True) and not job.asked.overflow:
        job.asked.overflow = pb.OVERFLOW_DROP_MESSAGES
    return job, residence


def _read_common(fields: Fields) -> tuple[Job, Residence]:
    unsupported.refuse(fields, unsupported.OLLAMA)
    residence = Residence.read(fields, Task.GENERATE)
    asked, options = pb.GenerateRequest(model=residence.name), fields.inner("options")
    read_settings(options, asked)
    if asked.max_tokens == 0:
        asked.ClearField("max_tokens")
    if kept := options.take("num_keep"):
        asked.keep_tokens = kept.integer()
    read_logprobs(fields, asked)
    if (shape := fields.take("format", becomes="json_schema")) and shape.raw != "":
        if isinstance(shape.raw, str):
            shape.one_of("json")
        asked.json_schema = ANY_OBJECT if shape.raw == "json" else shape.json_text()
    if think := fields.take("think", becomes="reasoning_effort"):
        if isinstance(think.raw, str):
            asked.reasoning_effort = think.text()
        elif think.flag():
            asked.chat_template_kwargs.update({"enable_thinking": True, "thinking": True})
        else:
            asked.reasoning_effort = "none"
    if fields.flag("shift"):
        asked.overflow = pb.OVERFLOW_SHIFT
    return Job(asked, streams=fields.flag("stream", default=True)), residence
