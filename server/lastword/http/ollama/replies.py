"""An answer as Ollama writes it: a line of JSON for each piece, of which the last has `done`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from lastword.core.errors import Refusal, TooLong
from lastword.http.answer import Answer, logprobs, prose, reasoning
from lastword.http.body import Json, encode
from lastword.http.generation import Writer
from lastword.http.ollama.keep_alive import KeepAlive
from lastword.http.status import cause_of
from lastword.v1 import inference_pb2 as pb


def error_body(refusal: Refusal) -> Json:
    known_words = "the input length exceeds the context length: " if isinstance(refusal, TooLong) else ""
    return {"error": f"{known_words}{refusal}", "lastword": cause_of(refusal)}


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


class OllamaWriter(Writer):
    def __init__(self, keep_alive: KeepAlive, *, is_chat: bool) -> None:
        self._keep_alive = keep_alive
        self._is_chat = is_chat

    def without_answer(self, done_reason: str) -> Json:
        return self._piece([]) | {"done": True, "done_reason": done_reason}

    def whole(self, answers: Sequence[Answer]) -> Json:
        [answer] = answers
        return self._piece(answer.deltas, answer.done.tool_calls) | self._summary(answer)

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        if prose([delta]) or reasoning([delta]) or delta.logprobs:
            yield _line(self._piece([delta]))

    def end(self, answer: Answer) -> Iterator[bytes]:
        if answer.done.tool_calls:
            yield _line(self._piece([], answer.done.tool_calls))
        yield _line(self._piece([]) | self._summary(answer))

    def fail(self, refusal: Refusal) -> Iterator[bytes]:
        yield _line(error_body(refusal))

    def _piece(self, deltas: Iterable[pb.Delta], calls: Sequence[pb.ToolCall] = ()) -> Json:
        text = prose(deltas)
        extras = _present(thinking=reasoning(deltas), tool_calls=[_call(*pair) for pair in enumerate(calls)])
        return {
            "model": self._keep_alive.name,
            "created_at": timestamp(datetime.now(UTC)),
            **(
                {"message": {"role": "assistant", "content": text, **extras}}
                if self._is_chat
                else {"response": text, **extras}
            ),
            **({"logprobs": logprobs(deltas)} if any(delta.logprobs for delta in deltas) else {}),
            "done": False,
        }

    def _summary(self, answer: Answer) -> Json:
        usage, timings = answer.done.usage, answer.done.timings
        return {
            "done": True,
            "done_reason": "length" if answer.ran_out else "stop",
            **self._keep_alive.durations(),
            # Clients divide the counts by these durations, so neither is ever 0.
            "prompt_eval_count": usage.prompt_token_count,
            "prompt_eval_duration": max(timings.prefill.ToNanoseconds(), 1),
            "eval_count": usage.completion_token_count,
            "eval_duration": max(timings.decode.ToNanoseconds(), 1),
            "lastword": answer.ending,
        }


def _line(value: Json) -> bytes:
    return encode(value) + b"\n"


def _present(**values: object) -> Json:
    return {name: value for name, value in values.items() if value}


def _call(index: int, call: pb.ToolCall) -> Json:
    return {
        "id": call.id,
        "function": {"index": index, "name": call.name, "arguments": json.loads(call.arguments)},
    }
