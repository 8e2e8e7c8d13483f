"""An answer as a Response: a list of items, each of which a stream opens, fills and closes in turn."""

import itertools
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lastword.core.errors import Refusal
from lastword.http.answer import Answer, logprobs, prose, reasoning
from lastword.http.body import Json, server_sent
from lastword.http.generation import Writer
from lastword.http.openai.errors import error_body
from lastword.v1 import inference_pb2 as pb

_Event = tuple[str, Json]


@dataclass
class _Text:
    """A stretch of prose or of reasoning."""

    is_reasoning: bool
    key: str = field(default_factory=lambda: secrets.token_hex(12))
    deltas: list[pb.Delta] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{'rs' if self.is_reasoning else 'msg'}_{self.key}"

    @property
    def kind(self) -> str:
        return "reasoning_text" if self.is_reasoning else "output_text"

    def part(self, deltas: Sequence[pb.Delta]) -> Json:
        if self.is_reasoning:
            return {"type": self.kind, "text": reasoning(deltas)}
        return {"type": self.kind, "text": prose(deltas), "annotations": [], "logprobs": logprobs(deltas)}

    def item(self, status: str) -> Json:
        own = (
            {"type": "reasoning", "summary": []}
            if self.is_reasoning
            else {"type": "message", "role": "assistant"}
        )
        content = [] if status == "in_progress" else [self.part(self.deltas)]
        return {"id": self.id, **own, "status": status, "content": content}


class ResponseWriter(Writer):
    """A reply that is not streamed is the last event's response, so the two cannot differ."""

    def __init__(self, settings: Json) -> None:
        identity = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
        }
        unknown = dict.fromkeys(("error", "incomplete_details", "usage", "previous_response_id"))
        self._response: Json = {**identity, **settings, **unknown, "store": False}
        self._numbers = itertools.count()
        self._closed: list[tuple[_Text | pb.ToolCall, str]] = []
        self._open: _Text | None = None
        self._textless: list[pb.Delta] = []

    def whole(self, answers: Sequence[Answer]) -> Json:
        [answer] = answers
        steps = (self._begin(answer), *(self._add(delta) for delta in answer.deltas), self._end(answer))
        *_, (_, last) = itertools.chain.from_iterable(steps)
        response: Json = last["response"]
        return response

    def begin(self, answer: Answer) -> Iterator[bytes]:
        return self._frames(self._begin(answer))

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        return self._frames(self._add(delta))

    def end(self, answer: Answer) -> Iterator[bytes]:
        return self._frames(self._end(answer))

    def fail(self, refusal: Refusal) -> Iterator[bytes]:
        if self._open:
            self._closed.append((self._open, "incomplete"))
        body = error_body(refusal)
        # OpenAI documents the error's fields at the top and sends them nested. Clients read one or the other.
        flat = {name: body["error"][name] for name in ("code", "message", "param")}
        error = {"code": "server_error", "message": str(refusal)}
        failed = self._snapshot("failed", error=error, lastword=body["lastword"])
        return self._frames([("error", flat | body), ("response.failed", failed)])

    def _frames(self, events: Iterable[_Event]) -> Iterator[bytes]:
        for name, data in events:
            yield server_sent({"type": name, "sequence_number": next(self._numbers), **data}, name)

    def _begin(self, answer: Answer) -> Iterator[_Event]:
        self._response["model"] = answer.started.model
        for name in ("response.created", "response.in_progress"):
            yield name, self._snapshot("in_progress")

    def _add(self, delta: pb.Delta) -> Iterator[_Event]:
        if not delta.text:
            self._textless.append(delta)  # its tokens belong with the text that they turn out to spell
        elif prose([delta]) or reasoning([delta]):
            deltas, self._textless = [*self._textless, delta], []
            yield from self._add_text(deltas, is_reasoning=delta.kind == pb.TEXT_KIND_REASONING)
        else:
            self._textless = []

    def _add_text(self, deltas: list[pb.Delta], *, is_reasoning: bool) -> Iterator[_Event]:
        if self._open and self._open.is_reasoning != is_reasoning:
            yield from self._close_text("completed")
        if (text := self._open) is None:
            text = self._open = _Text(is_reasoning)
            yield "response.output_item.added", self._about_item(text.item("in_progress"))
            yield "response.content_part.added", self._about_part(text, part=text.part([]))
        text.deltas += deltas
        if deltas:
            added = self._about_part(text, delta=deltas[-1].text, logprobs=logprobs(deltas))
            yield f"response.{text.kind}.delta", added

    def _close_text(self, status: str) -> Iterator[_Event]:
        assert self._open is not None
        text, whole = self._open, self._open.part(self._open.deltas)
        yield (
            f"response.{text.kind}.done",
            self._about_part(text, text=whole["text"], logprobs=logprobs(text.deltas)),
        )
        yield "response.content_part.done", self._about_part(text, part=whole)
        yield "response.output_item.done", self._about_item(text.item(status))
        self._closed.append((text, status))
        self._open = None

    def _add_call(self, call: pb.ToolCall) -> Iterator[_Event]:
        item = _item(call, "completed")
        place = {"item_id": item["id"], "output_index": len(self._closed)}
        yield (
            "response.output_item.added",
            self._about_item(item | {"arguments": "", "status": "in_progress"}),
        )
        yield "response.function_call_arguments.delta", place | {"delta": call.arguments}
        yield (
            "response.function_call_arguments.done",
            place | {"name": call.name, "arguments": call.arguments},
        )
        yield "response.output_item.done", self._about_item(item)
        self._closed.append((call, "completed"))

    def _end(self, answer: Answer) -> Iterator[_Event]:
        status = "incomplete" if answer.ran_out else "completed"
        if not (self._open or answer.done.tool_calls):
            yield from self._add_text([], is_reasoning=False)  # an empty answer is still a message
        if self._open:
            self._open.deltas += self._textless
            yield from self._close_text(status)
        for call in answer.done.tool_calls:
            yield from self._add_call(call)
        details = {"reason": "max_output_tokens"} if answer.ran_out else None
        last = self._snapshot(
            status, incomplete_details=details, usage=_usage(answer), lastword=answer.ending
        )
        yield f"response.{status}", last

    def _snapshot(self, status: str, **known: object) -> Json:
        output = [_item(source, status) for source, status in self._closed]
        return {"response": {**self._response, "status": status, "output": output, **known}}

    def _about_item(self, item: Json) -> Json:
        return {"output_index": len(self._closed), "item": item}

    def _about_part(self, source: _Text, **data: object) -> Json:
        return {"item_id": source.id, "output_index": len(self._closed), "content_index": 0, **data}


def _item(source: _Text | pb.ToolCall, status: str) -> Json:
    if isinstance(source, _Text):
        return source.item(status)
    call = {"call_id": source.id, "name": source.name, "arguments": source.arguments}
    return {"id": f"fc_{source.id}", "type": "function_call", "status": status, **call}


def _usage(answer: Answer) -> Json:
    usage = answer.done.usage
    thoughts = sum(len(delta.token_ids) for delta in answer.deltas if delta.kind == pb.TEXT_KIND_REASONING)
    return {
        "input_tokens": usage.prompt_token_count,
        "input_tokens_details": {"cached_tokens": usage.cached_token_count, "cache_write_tokens": 0},
        "output_tokens": usage.completion_token_count,
        "output_tokens_details": {"reasoning_tokens": thoughts},
        "total_tokens": usage.prompt_token_count + usage.completion_token_count,
    }
