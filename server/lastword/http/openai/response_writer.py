"""An answer as a Response: a list of items, each of which a stream opens, fills and closes in turn."""

import itertools
import json
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence

from lastword.core.errors import Refusal
from lastword.http.answer import Answer, logprobs
from lastword.http.blocks import Block, Blocks, Change, Closed, Grown, Kind, Opened, blocks_of
from lastword.http.body import Json, server_sent, server_sent_pieces
from lastword.http.free_text import FreeText
from lastword.http.generation import Writer
from lastword.http.openai.errors import error_body
from lastword.http.openai.references import carrier_of
from lastword.http.sealed import seal
from lastword.http.tools import SEARCH, Origins
from lastword.v1 import inference_pb2 as pb


class ResponseWriter(Writer):
    repeats_logprobs = True

    def __init__(self, settings: Json, tools: Origins, *, adds_carrier: bool) -> None:
        self._key = secrets.token_hex(12)
        identity = {"id": f"resp_{self._key}", "object": "response", "created_at": int(time.time())}
        unknown = dict.fromkeys(("error", "incomplete_details", "usage", "previous_response_id"))
        self._response: Json = {**identity, **settings, **unknown, "store": False}
        self._tools = tools
        self._adds_carrier = adds_carrier
        self._numbers = itertools.count()
        self._blocks = Blocks()
        self._free_text = FreeText()

    def whole(self, answers: Sequence[Answer]) -> Json:
        [answer] = answers
        # An empty answer is still a message.
        blocks = blocks_of(answer) or [
            Block(0, Kind.PROSE, deltas=answer.deltas, is_whole=not answer.ran_out)
        ]
        return self._ended(answer, blocks)

    def begin(self, answer: Answer) -> Iterator[bytes]:
        self._response["model"] = answer.started.model
        for name in ("created", "in_progress"):
            yield from self._event(name, response=self._response | {"status": "in_progress", "output": []})

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        return self._events(self._blocks.add(delta))

    def end(self, answer: Answer) -> Iterator[bytes]:
        if not self._blocks.all:
            yield from self._events(self._blocks.open(Kind.PROSE))
        yield from self._events(self._blocks.end(answer))
        response = self._ended(answer, self._blocks.all)
        for carrier in response["output"][(index := len(self._blocks.all)) :]:
            yield from self._event("output_item.added", output_index=index, item=carrier)
            yield from self._event("output_item.done", output_index=index, item=carrier)
        yield from self._event(response["status"], response=response)

    def fail(self, refusal: Refusal) -> Iterator[bytes]:
        body = error_body(refusal)
        # OpenAI documents the error's fields at the top and sends them nested. Clients read one or the other.
        flat = {name: body["error"][name] for name in ("code", "message", "param")}
        yield server_sent({"type": "error", "sequence_number": next(self._numbers), **flat, **body}, "error")
        failed = {
            "status": "failed",
            "output": map(self._item, self._blocks.all),
            "error": {"code": "server_error", "message": str(refusal)},
            "lastword": body["lastword"],
        }
        yield from self._event("failed", response=self._response | failed)

    def _event(self, name: str, /, **data: object) -> Iterator[bytes]:
        kind = f"response.{name}"
        return server_sent_pieces({"type": kind, "sequence_number": next(self._numbers), **data}, kind)

    def _events(self, changes: Iterable[Change]) -> Iterator[bytes]:
        for change in changes:
            block = change.block
            if isinstance(change, Opened):
                item = self._item(block) | {"status": "in_progress"}
                empty = item if block.kind is Kind.CALL else item | {"content": []}
                yield from self._event("output_item.added", output_index=block.index, item=empty)
            place = {"item_id": self._id(block), "output_index": block.index}
            for name, data in self._call_events(change) if block.kind is Kind.CALL else _text_events(change):
                yield from self._event(name, **place, **data)
            if isinstance(change, Closed):
                yield from self._event("output_item.done", output_index=block.index, item=self._item(block))

    def _call_events(self, change: Change) -> Iterator[tuple[str, Json]]:
        origin = self._tools[change.block.tool]
        match origin.kind, change:
            case "function", Grown(text=text):
                yield "function_call_arguments.delta", {"delta": text}
            case "function", Closed(block):
                yield "function_call_arguments.done", {"name": origin.name, "arguments": block.text}
            case "custom", Grown(text=arguments) if text := self._free_text.add(arguments):
                yield "custom_tool_call_input.delta", {"delta": text}
            case "custom", Closed(block):
                self._free_text = FreeText()
                yield "custom_tool_call_input.done", {"input": FreeText().add(block.text)}

    def _id(self, block: Block) -> str:
        prefix = {Kind.PROSE: "msg", Kind.REASONING: "rs", Kind.CALL: "fc"}[block.kind]
        return f"{prefix}_{self._key}{block.index}"

    def _item(self, block: Block) -> Json:
        item = {"id": self._id(block), "status": "completed" if block.is_whole else "incomplete"}
        match block.kind:
            case Kind.PROSE:
                return item | {"type": "message", "role": "assistant", "content": [_part(block)]}
            case Kind.REASONING:
                # Some clients send back only the field that they cannot read.
                thought = {"content": [_part(block)], "encrypted_content": seal(block.text)}
                return item | {"type": "reasoning", "summary": [], **thought}
            case Kind.CALL:
                return item | {"call_id": block.call_id} | self._call(block)

    def _call(self, block: Block) -> Json:
        origin = self._tools[block.tool]
        if origin.kind == SEARCH:
            arguments = json.loads(block.text) if block.is_whole else {}
            return {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        names: Json = {"name": origin.name} | ({"namespace": origin.namespace} if origin.namespace else {})
        if origin.kind == "custom":
            return names | {"type": "custom_tool_call", "input": FreeText().add(block.text)}
        return names | {"type": "function_call", "arguments": block.text}

    def _ended(self, answer: Answer, blocks: Sequence[Block]) -> Json:
        output = [self._item(block) for block in blocks]
        if self._adds_carrier and (carrier := carrier_of(output)):
            output.append(carrier)
        return self._response | {
            "model": answer.started.model,
            "status": "incomplete" if answer.ran_out else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if answer.ran_out else None,
            "output": output,
            "usage": _usage(answer),
            "lastword": answer.ending,
        }


def _text_events(change: Change) -> Iterator[tuple[str, Json]]:
    kind, place = _part_type(change.block), {"content_index": 0}
    match change:
        case Opened(block):
            yield "content_part.added", place | {"part": _part(block)}
        case Grown(_, text, deltas):
            yield f"{kind}.delta", place | {"delta": text, "logprobs": logprobs(deltas)}
        case Closed(block):
            yield f"{kind}.done", place | {"text": block.text, "logprobs": logprobs(block.deltas)}
            yield "content_part.done", place | {"part": _part(block)}


def _part_type(block: Block) -> str:
    return "reasoning_text" if block.kind is Kind.REASONING else "output_text"


def _part(block: Block) -> Json:
    part: Json = {"type": _part_type(block), "text": block.text}
    if block.kind is Kind.REASONING:
        return part
    return part | {"annotations": [], "logprobs": logprobs(block.deltas)}


def _usage(answer: Answer) -> Json:
    usage = answer.done.usage
    return {
        "input_tokens": usage.prompt_token_count,
        "input_tokens_details": {"cached_tokens": usage.cached_token_count, "cache_write_tokens": 0},
        "output_tokens": usage.completion_token_count,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_token_count},
        "total_tokens": usage.prompt_token_count + usage.completion_token_count,
    }
