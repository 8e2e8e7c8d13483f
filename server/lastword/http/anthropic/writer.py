"""An answer as a Message, whole or as the events that build it."""

import json
import secrets
from collections.abc import Container, Iterable, Iterator, Sequence

from lastword.core.errors import Refusal
from lastword.http.answer import Answer
from lastword.http.anthropic.errors import error_body
from lastword.http.blocks import Block, Blocks, Change, Closed, Grown, Kind, Opened, blocks_of
from lastword.http.body import Json, server_sent
from lastword.http.generation import Writer
from lastword.http.sealed import seal
from lastword.v1 import inference_pb2 as pb

_STOP_REASONS = {
    pb.STOP_REASON_TOOL_CALLS: "tool_use",
    pb.STOP_REASON_MAX_TOKENS: "max_tokens",
    pb.STOP_REASON_TIME_LIMIT: "max_tokens",
    pb.STOP_REASON_CONTEXT_FULL: "model_context_window_exceeded",
}
_DELTAS = {
    Kind.PROSE: ("text_delta", "text"),
    Kind.REASONING: ("thinking_delta", "thinking"),
    Kind.CALL: ("input_json_delta", "partial_json"),
}


class MessageWriter(Writer):
    ping = server_sent({"type": "ping"}, "ping")

    def __init__(self, stops: Container[str], *, hides_thoughts: bool) -> None:
        self._stops = stops
        self._hides_thoughts = hides_thoughts
        self._blocks = Blocks()

    def whole(self, answers: Sequence[Answer]) -> Json:
        [answer] = answers
        content = [self._content(block) for block in blocks_of(answer)]
        ending = {**self._stop(answer), "usage": _final_usage(answer), "lastword": answer.ending}
        return _message(answer) | {"content": content} | ending

    def begin(self, answer: Answer) -> Iterator[bytes]:
        yield _event("message_start", message=_message(answer))

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        return self._events(self._blocks.add(delta))

    def end(self, answer: Answer) -> Iterator[bytes]:
        yield from self._events(self._blocks.end(answer))
        yield _event(
            "message_delta", delta=self._stop(answer), usage=_final_usage(answer), lastword=answer.ending
        )
        yield _event("message_stop")

    def fail(self, refusal: Refusal) -> Iterator[bytes]:
        yield server_sent(error_body(refusal), "error")

    def _events(self, changes: Iterable[Change]) -> Iterator[bytes]:
        for change in changes:
            index, kind = change.block.index, change.block.kind
            match change:
                case Opened(block):
                    yield _event("content_block_start", index=index, content_block=_empty(block))
                case Grown() if kind is Kind.REASONING and self._hides_thoughts:
                    yield self.ping
                case Grown(text=text):
                    name, key = _DELTAS[kind]
                    yield _event("content_block_delta", index=index, delta={"type": name, key: text})
                case Closed(block):
                    if kind is Kind.REASONING:
                        delta = {"type": "signature_delta", "signature": self._content(block)["signature"]}
                        yield _event("content_block_delta", index=index, delta=delta)
                    yield _event("content_block_stop", index=index)

    def _content(self, block: Block) -> Json:
        match block.kind:
            case Kind.PROSE:
                return _empty(block) | {"text": block.text}
            case Kind.CALL:
                return _empty(block) | {"input": json.loads(block.text)}
            case Kind.REASONING:
                # A thought that is not shown still has to come back with the next turn.
                shown, hidden = ("", block.text) if self._hides_thoughts else (block.text, "")
                return _empty(block) | {"thinking": shown, "signature": seal(hidden)}

    def _stop(self, answer: Answer) -> Json:
        done = answer.done
        if done.stop_string in self._stops:  # and not one of the model's own
            return {"stop_reason": "stop_sequence", "stop_sequence": done.stop_string}
        return {"stop_reason": _STOP_REASONS.get(done.stop_reason, "end_turn"), "stop_sequence": None}


def _event(name: str, **data: object) -> bytes:
    return server_sent({"type": name, **data}, name)


def _empty(block: Block) -> Json:
    match block.kind:
        case Kind.PROSE:
            return {"type": "text", "text": ""}
        case Kind.REASONING:
            return {"type": "thinking", "thinking": "", "signature": ""}
        case Kind.CALL:
            return {"type": "tool_use", "id": block.call_id, "name": block.tool, "input": {}}


def _message(answer: Answer) -> Json:
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": answer.started.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _prompt_usage(answer.started) | {"output_tokens": 0},
    }


def _prompt_usage(counts: pb.Started | pb.Usage) -> Json:
    """The three add up to the prompt. Writing to our cache costs nothing more, so no token counts as that."""
    return {
        "input_tokens": counts.prompt_token_count - counts.cached_token_count,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": counts.cached_token_count,
    }


def _final_usage(answer: Answer) -> Json:
    return _prompt_usage(answer.done.usage) | {
        "output_tokens": answer.token_count,
        "output_tokens_details": {"thinking_tokens": answer.done.usage.reasoning_token_count},
    }
