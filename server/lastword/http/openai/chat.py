"""/v1/chat/completions"""

from collections.abc import Iterator, Sequence

from aiohttp import web

from lastword.http import unsupported
from lastword.http.answer import Answer, logprobs, prose, reasoning
from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job, Writer, generate
from lastword.http.openai.choices import ChoicesWriter, read_common
from lastword.http.prompts import read_effort, read_messages, read_template_variables, read_tools
from lastword.http.settings import read_copies, read_logprobs
from lastword.v1 import inference_pb2 as pb


async def complete(exchange: Exchange) -> web.StreamResponse:
    return await generate(exchange, *await exchange.read(_read))


def _read(fields: Fields) -> tuple[Job, Writer]:
    unsupported.refuse(fields, unsupported.CHAT)
    for modality in fields.items("modalities"):
        modality.one_of("text")
    proto = read_common(fields)
    if not (messages := fields.need("messages")).raw:
        messages.refuse("is empty: send at least one")
    proto.messages.extend(read_messages(messages))
    read_tools(fields, proto)
    read_logprobs(fields, proto)
    read_template_variables(fields, proto)
    read_effort(fields, proto)
    job = Job(proto, streams=fields.flag("stream"), copies=read_copies(fields))
    return job, _ChatWriter(job, fields)


class _ChatWriter(ChoicesWriter):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def whole(self, answers: Sequence[Answer]) -> Json:
        return super().whole(answers) | self.prompt_logprobs(answers[0].deltas, from_start=True)

    def whole_content(self, answer: Answer) -> Json:
        message = {"role": "assistant", "content": "", "refusal": None} | _texts(answer.deltas)
        if calls := answer.done.tool_calls:
            message |= {"content": message["content"] or None, "tool_calls": [_call(call) for call in calls]}
        return {"message": message} | self._logprobs(answer.deltas)

    def begin(self, answer: Answer) -> Iterator[bytes]:
        scores = None if answer.index else self.prompt_logprobs([], from_start=True)
        yield self.chunk(answer, {"delta": {"role": "assistant", "content": ""}}, beside=scores)

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        if delta.prompt_logprobs and not answer.index:  # all choices have one prompt
            yield self.chunk(answer, {"delta": {}}, beside=self.prompt_logprobs([delta]))
        if (texts := _texts([delta])) or delta.logprobs:
            yield self.chunk(answer, {"delta": texts} | self._logprobs([delta]))

    def end(self, answer: Answer) -> Iterator[bytes]:
        # Calls go out only when they are whole, so that no client acts on half of one.
        for index, call in enumerate(answer.done.tool_calls):
            yield self.chunk(answer, {"delta": {"tool_calls": [{"index": index} | _call(call)]}})
        yield self.chunk(answer, {"delta": {}}, is_last=True)

    def _logprobs(self, deltas: Sequence[pb.Delta]) -> Json:
        return {"logprobs": {"content": logprobs(deltas), "refusal": None}} if self.wants_logprobs else {}


def _texts(deltas: Sequence[pb.Delta]) -> Json:
    texts = {"content": prose(deltas), "reasoning_content": reasoning(deltas)}
    return {name: text for name, text in texts.items() if text}


def _call(call: pb.ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
