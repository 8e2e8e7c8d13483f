"""Conversations, in the shapes that the dialects share."""

import itertools
import json
from collections.abc import Container, Iterable, Iterator

from lastword.http import unsupported
from lastword.http.fields import Fields, Value
from lastword.http.tools import read_call
from lastword.v1 import inference_pb2 as pb

_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
_THOUGHT_PARTS = ("thinking", "reasoning")
_MEDIA_PARTS = ("image", "image_url", "input_image", "file", "input_file", "input_audio", "document")


def read_messages(given: Value, proto: pb.GenerateRequest) -> None:
    messages = [item.fields() for item in given.items()]
    # DeepSeek's and Mistral's way to ask for a prefill, and Kimi's.
    if messages and (mark := messages[-1].take("prefix", "partial", becomes="continue_final_message")):
        proto.continue_final_message = mark.flag()
    proto.messages.extend(map(read_message, messages))


def read_message(fields: Fields) -> pb.Message:
    role = fields.need("role").text().lower()
    texts, thoughts = _read_parts(fields.take("content"), is_result=role == "tool")
    if role == "tool":
        texts += (_left_out("image") for _ in fields.items("images"))  # as Ollama's clients attach them
    unsupported.refuse(fields, unsupported.MESSAGE)
    thought = fields.text("reasoning_content", "reasoning", "thinking") or lines(thoughts)
    return pb.Message(
        role="system" if role == "developer" else role,
        content=lines([*texts, fields.text("refusal")]),
        reasoning=thought if role == "assistant" else "",
        tool_calls=[read_call(item.fields()) for item in fields.items("tool_calls")],
        tool_call_id=fields.text("tool_call_id"),
        name=fields.text("name", "tool_name"),
    )


def read_content(content: Value | None, *, is_result: bool = False) -> str:
    return lines(_read_parts(content, is_result=is_result)[0])


def in_place_of_media(kind: Value, *, is_result: bool) -> str:
    """A caller can take back its own image, but a tool's would stay in the history and refuse every turn."""
    if not is_result or kind.text() not in _MEDIA_PARTS:
        kind.refuse(f"must be text: {unsupported.TEXT_ONLY}")
    return _left_out(kind.text())


def lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def joined(messages: Iterable[pb.Message], roles: Container[str]) -> Iterator[pb.Message]:
    """For dialects in which a turn's thought, its text and each of its calls come apart."""
    for role, neighbours in itertools.groupby(messages, lambda message: message.role):
        if role not in roles:
            yield from neighbours
            continue
        turn = list(neighbours)
        yield pb.Message(
            role=role,
            name=turn[0].name,
            content=lines(message.content for message in turn),
            reasoning=lines(message.reasoning for message in turn),
            tool_calls=[call for message in turn for call in message.tool_calls],
        )


def continue_last_message(proto: pb.GenerateRequest) -> None:
    """As Anthropic, Ollama and llama.cpp do unasked, if it is the assistant's and has made no call."""
    if len(proto.messages) and (last := proto.messages[-1]).role == "assistant" and not last.tool_calls:
        proto.ClearField("add_generation_prompt")
        if last.content or last.reasoning or len(proto.messages) == 1:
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


def _left_out(kind: str) -> str:
    return f"[The {kind} here is left out, since you can read only text.]"


def _read_parts(content: Value | None, *, is_result: bool) -> tuple[list[str], list[str]]:
    """Gives the texts, and the thoughts."""
    if content is None or not isinstance(content.raw, list):
        return [content.text()] if content else [], []
    texts, thoughts = [], []
    for part in map(Value.fields, content.items()):
        part.skip("annotations", "logprobs", "cache_control", "signature")
        if (kind := part.need("type")).text() in _TEXT_PARTS:
            texts.append(part.need("text", "refusal").text())
        elif kind.raw in _THOUGHT_PARTS:
            thoughts.append(read_content(part.take(*_THOUGHT_PARTS, "text")))
        else:
            texts.append(in_place_of_media(kind, is_result=is_result))
    return texts, thoughts
