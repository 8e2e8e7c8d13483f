"""Prompts, conversations and tools, in the shapes that the dialects share."""

import json

from lastword.core.errors import invalid
from lastword.core.requests import BY_NAME
from lastword.http import unsupported
from lastword.http.fields import Fields, Value
from lastword.http.generation import CHOICES
from lastword.v1 import inference_pb2 as pb

_TEXT_PARTS = ("text", "input_text", "output_text")


def read_prompts(fields: Fields) -> list[pb.GenerateRequest]:
    """A list with an id in it is one prompt, perhaps mixed with text. Any other list is several."""
    given = fields.need("prompt", becomes="parts")
    fields.rename("prompt_token_ids", given.path)
    if not isinstance(given.raw, list) or any(isinstance(item, int) for item in given.raw):
        return [_prompt(given)]
    if not 0 < len(given.raw) <= CHOICES:
        given.refuse(f"must list 1 to {CHOICES} prompts, not {len(given.raw):,}")
    return [_prompt(item) for item in given.items()]


def own_tokens(found: pb.TokenizeResponse) -> list[tuple[int, pb.ByteRange]]:
    """Without those that the tokenizer added, which cover none of the text."""
    return [pair for pair in zip(found.token_ids, found.offsets, strict=True) if pair[1].end > pair[1].start]


def read_messages(given: Value) -> list[pb.Message]:
    return [read_message(item.fields()) for item in given.items()]


def read_message(fields: Fields) -> pb.Message:
    role = fields.need("role").text()
    unsupported.refuse(fields, unsupported.MESSAGE)
    return pb.Message(
        role="system" if role == "developer" else role,
        content="\n".join(filter(None, (read_content(fields.take("content")), fields.text("refusal")))),
        tool_calls=[_call(item.fields()) for item in fields.items("tool_calls")],
        tool_call_id=fields.text("tool_call_id"),
        name=fields.text("name", "tool_name"),
    )


def read_content(content: Value | None) -> str:
    if content is None:
        return ""
    if isinstance(content.raw, list):
        return "\n".join(_part_text(part.fields()) for part in content.items())
    return content.text()


def read_tools(fields: Fields, proto: pb.GenerateRequest) -> None:
    proto.tools.extend(_tool(item.fields()) for item in fields.items("tools"))
    choice, parallel = fields.take("tool_choice"), fields.take("parallel_tool_calls")
    if choice and isinstance(choice.raw, dict):
        proto.tool_choice = BY_NAME + _function(choice.fields()).need("name").text()
    elif choice and (proto.tools or choice.text() not in ("auto", "none")):
        proto.tool_choice = choice.text()
    if parallel and proto.tools:
        proto.parallel_tool_calls = parallel.flag()


def read_template_variables(fields: Fields, proto: pb.GenerateRequest) -> None:
    variables = {}
    if given := fields.take("chat_template_kwargs", becomes="chat_template_kwargs_json"):
        variables = json.loads(given.json_text())
    # vLLM gives these two to the template as they are.
    if given := fields.take("add_generation_prompt"):
        variables["add_generation_prompt"] = given.flag()
    if given := fields.take("documents"):
        variables["documents"] = [json.loads(item.json_text()) for item in given.items()]
    if variables:
        proto.chat_template_kwargs_json = json.dumps(variables, ensure_ascii=False)


def read_effort(fields: Fields, proto: pb.GenerateRequest) -> None:
    """Chat has a field for it, and Responses an object."""
    reasoning = fields.inner("reasoning")
    unsupported.refuse(reasoning, unsupported.REASONING)
    reasoning.skip("summary", "generate_summary")  # the whole thought is given
    efforts = reasoning.text("effort", becomes="reasoning_effort"), fields.text("reasoning_effort")
    if all(efforts) and len(set(efforts)) > 1:
        raise invalid("reasoning_effort", "differs from reasoning.effort: set one")
    proto.reasoning_effort = max(efforts)


def _prompt(given: Value) -> pb.GenerateRequest:
    if isinstance(given.raw, str):
        return pb.GenerateRequest(prompt=given.text())
    if given.is_plain_ids:
        return pb.GenerateRequest(prompt_token_ids=given.integers())
    if not isinstance(given.raw, list):
        given.expected("a string or a list")
    parts = (
        pb.Part(text=item.text()) if isinstance(item.raw, str) else pb.Part(token_id=item.integer())
        for item in given.items()
    )
    return pb.GenerateRequest(parts=parts)


def _part_text(part: Fields) -> str:
    if (kind := part.need("type")).text() not in _TEXT_PARTS:
        kind.refuse(f"must be text: {unsupported.TEXT_ONLY}")
    part.skip("annotations", "logprobs")
    return part.need("text").text()


def _function(fields: Fields) -> Fields:
    """Chat puts a function's fields in an object of their own, and Responses beside `type`."""
    if (kind := fields.take("type")) and kind.text():
        kind.one_of("function")
    return inner.fields() if (inner := fields.take("function")) else fields


def _tool(fields: Fields) -> pb.Tool:
    function = _function(fields)
    function.skip("strict")  # arguments are always held to the schema
    parameters = function.take("parameters")
    return pb.Tool(
        name=function.need("name").text(),
        description=function.text("description"),
        parameters=parameters.json_text() if parameters else "",
    )


def _call(fields: Fields) -> pb.ToolCall:
    function = _function(fields)
    fields.skip("index")
    function.skip("index")
    name = function.need("name").text()
    return pb.ToolCall(id=fields.text("id"), name=name, arguments=read_arguments(function))


def read_arguments(call: Fields) -> str:
    """OpenAI writes them as JSON in a string, and Ollama as an object."""
    given = call.take("arguments")
    if given is None:
        return "{}"
    return (given.text() or "{}") if isinstance(given.raw, str) else given.json_text()
