"""Conversations, in the shapes that the dialects share."""

import itertools
import json
from collections.abc import Container, Iterable, Iterator

from lastword.http import unsupported
from lastword.http.content import Piece, lines, message_of, name_images, pieces_of, read_image, read_media
from lastword.http.fields import Fields, Value
from lastword.http.tools import read_call
from lastword.v1 import inference_pb2 as pb

_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
_THOUGHT_PARTS = ("thinking", "reasoning")


def read_messages(fields: Fields, given: Value, proto: pb.GenerateRequest) -> None:
    messages = [item.fields() for item in given.items()]
    # DeepSeek's and Mistral's way to ask for a prefill, and Kimi's.
    if messages and (mark := messages[-1].take("prefix", "partial", becomes="continue_final_message")):
        proto.continue_final_message = mark.flag()
    proto.messages.extend(map(read_message, messages))
    name_images(fields, proto)


def read_message(fields: Fields) -> pb.Message:
    role = fields.need("role").text().lower()
    images = [*map(read_image, fields.items("images"))]  # Ollama's, which come before the text
    pieces, thoughts = _read_parts(fields.take("content"), is_result=role == "tool")
    unsupported.refuse(fields, unsupported.MESSAGE)
    thought = fields.text("reasoning_content", "reasoning", "thinking") or lines(thoughts)
    return message_of(
        [*images, *pieces, fields.text("refusal")],
        role="system" if role == "developer" else role,
        reasoning=thought if role == "assistant" else "",
        tool_calls=[read_call(item.fields()) for item in fields.items("tool_calls")],
        tool_call_id=fields.text("tool_call_id"),
        name=fields.text("name", "tool_name"),
    )


def read_content(content: Value | None, *, is_result: bool = False) -> list[Piece]:
    return _read_parts(content, is_result=is_result)[0]


def read_thought(content: Value | None) -> str:
    if content is None or not isinstance(content.raw, list):
        return content.text() if content else ""
    texts = []
    for part in map(Value.fields, content.items()):
        if (kind := part.need("type")).text() not in _TEXT_PARTS + _THOUGHT_PARTS:
            kind.refuse("must be text in a thought")
        texts.append(read_thought(part.take(*_THOUGHT_PARTS, "text", "refusal")))
    return lines(texts)


def joined(messages: Iterable[pb.Message], roles: Container[str]) -> Iterator[pb.Message]:
    """For dialects in which a turn's thought, its text and each of its calls come apart."""
    for role, neighbours in itertools.groupby(messages, lambda message: message.role):
        if role not in roles:
            yield from neighbours
            continue
        turn = list(neighbours)
        yield message_of(
            (piece for message in turn for piece in pieces_of(message)),
            role=role,
            name=turn[0].name,
            reasoning=lines(message.reasoning for message in turn),
            tool_calls=[call for message in turn for call in message.tool_calls],
        )


def continue_last_message(proto: pb.GenerateRequest) -> None:
    """As Anthropic, Ollama and llama.cpp do unasked, if it is the assistant's and has made no call."""
    if len(proto.messages) and (last := proto.messages[-1]).role == "assistant" and not last.tool_calls:
        proto.ClearField("add_generation_prompt")
        if last.content or last.parts or last.reasoning or len(proto.messages) == 1:
            proto.continue_final_message = True
        else:
            del proto.messages[-1]  # so that the template opens the turn in its own way


def read_template_settings(fields: Fields, proto: pb.GenerateRequest, *, continues: bool = False) -> None:
    """vLLM's. `continues` is what an unset `continue_final_message` means."""
    if opens := fields.take("add_generation_prompt"):
        proto.add_generation_prompt = opens.flag()
    if given := fields.take("continue_final_message"):
        proto.continue_final_message |= given.flag()
    elif continues:
        continue_last_message(proto)
    variables = {}
    if given := fields.take("chat_template_kwargs", becomes="chat_template_kwargs_json"):
        variables = json.loads(given.json_text())
    if given := fields.take("documents"):
        variables["documents"] = [json.loads(item.json_text()) for item in given.items()]
    if variables:
        proto.chat_template_kwargs_json = json.dumps(variables, ensure_ascii=False)


def _read_parts(content: Value | None, *, is_result: bool) -> tuple[list[Piece], list[str]]:
    """Gives the texts and images, and the thoughts."""
    if content is None or not isinstance(content.raw, list):
        return [content.text()] if content else [], []
    pieces, thoughts = list[Piece](), []
    for part in map(Value.fields, content.items()):
        part.skip("annotations", "logprobs", "cache_control", "signature")
        if (kind := part.need("type")).text() in _TEXT_PARTS:
            pieces.append(part.need("text", "refusal").text())
        elif kind.raw in _THOUGHT_PARTS:
            thoughts.append(read_thought(part.take(*_THOUGHT_PARTS, "text")))
        else:
            pieces.append(read_media(part, kind, is_result=is_result))
    return pieces, thoughts
