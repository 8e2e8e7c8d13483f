"""/v1/chat/completions

With `continues`, a last message of the assistant's is continued, as on the paths that only llama.cpp has.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import ClassVar

from aiohttp import web

from lastword.http import unsupported
from lastword.http.answer import Answer, logprobs, prose, reasoning
from lastword.http.body import Json
from lastword.http.counting import prompt_ids
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.free_text import FreeText
from lastword.http.generation import Job, Writer, generate
from lastword.http.messages import read_messages, read_template_settings
from lastword.http.openai.choices import ChoicesWriter, read_common
from lastword.http.settings import read_copies, read_logprobs
from lastword.http.thinking import read_reasoning
from lastword.http.tools import Origins, read_tools
from lastword.v1 import inference_pb2 as pb


async def complete(exchange: Exchange, *, continues: bool = False) -> web.StreamResponse:
    return await generate(exchange, *await exchange.read(partial(read_chat, continues=continues)))


async def count_tokens(exchange: Exchange, *, continues: bool = False) -> web.Response:
    job, _ = await exchange.read(partial(read_chat, continues=continues))
    count = len(await prompt_ids(exchange, job.proto))
    return exchange.reply({"object": "response.input_tokens", "input_tokens": count})


def read_chat(fields: Fields, *, continues: bool) -> tuple[Job, Writer]:
    unsupported.refuse(fields, unsupported.CHAT)
    for modality in fields.items("modalities"):
        modality.one_of("text")
    proto = read_common(fields)
    if not (messages := fields.need("messages")).raw:
        messages.refuse("is empty: send at least one")
    read_messages(fields, messages, proto)
    tools = read_tools(fields, proto)
    read_logprobs(fields, proto)
    read_template_settings(fields, proto, continues=continues)
    read_reasoning(fields, proto)
    job = Job(proto, streams=fields.flag("stream"), copies=read_copies(fields))
    job.reports_progress = fields.flag("return_progress")
    return job, _ChatWriter(job, fields, tools)


class _ChatWriter(ChoicesWriter):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    no_content: ClassVar[Json] = {"delta": {}}

    def __init__(self, job: Job, fields: Fields, tools: Origins) -> None:
        super().__init__(job, fields)
        self._tools = tools
        self._free_texts = dict[int, FreeText | None]()
        """For each choice that is in the middle of a custom tool's call."""

    def whole(self, answers: Sequence[Answer]) -> Json:
        return super().whole(answers) | self.prompt_logprobs(answers[0].deltas, from_start=True)

    def whole_content(self, answer: Answer) -> Json:
        message = {"role": "assistant", "content": "", "refusal": None} | _texts(answer.deltas)
        if calls := [self._call(answer, call) for call in answer.done.tool_calls]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {"message": message} | self._logprobs(answer.deltas)

    def begin(self, answer: Answer) -> Iterator[bytes]:
        scores = None if answer.index else self.prompt_logprobs([], from_start=True)
        yield self.chunk(answer, {"delta": {"role": "assistant", "content": ""}}, beside=scores)

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        if delta.prompt_logprobs and not answer.index:  # all choices have one prompt
            yield self.chunk(answer, self.no_content, beside=self.prompt_logprobs([delta]))
        added = _texts([delta])
        if delta.HasField("tool_call"):
            added["tool_calls"] = [{"index": delta.tool_call.index} | self._call(answer, delta.tool_call)]
        if added or delta.logprobs:
            yield self.chunk(answer, {"delta": added} | self._logprobs([delta]))

    def end(self, answer: Answer) -> Iterator[bytes]:
        yield self.chunk(answer, self.no_content, is_last=True)

    def _call(self, answer: Answer, call: pb.ToolCall | pb.ToolCallDelta) -> Json:
        """A whole one, or a piece. Only the first piece has the id and the name."""
        if call.name:
            self._free_texts[answer.index] = FreeText() if self._tools[call.name].kind == "custom" else None
        if free_text := self._free_texts[answer.index]:
            kind, own = "custom", {"input": free_text.add(call.arguments)}
        else:
            kind, own = "function", {"arguments": call.arguments}
        return {"id": call.id, "type": kind, kind: {"name": call.name, **own}} if call.name else {kind: own}

    def _logprobs(self, deltas: Iterable[pb.Delta]) -> Json:
        return {"logprobs": {"content": logprobs(deltas), "refusal": None}} if self.wants_logprobs else {}


def _texts(deltas: Iterable[pb.Delta]) -> Json:
    texts = {"content": prose(deltas), "reasoning_content": reasoning(deltas)}
    return {name: text for name, text in texts.items() if text}
