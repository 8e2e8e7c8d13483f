"""Checks a request's tools and its choice among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lastword.core import limits
from lastword.core.errors import invalid, quoted
from lastword.core.limits import check_bytes, check_count
from lastword.core.requests import BY_NAME
from lastword.requests.checks import read_object
from lastword.requests.model import Generator, Model
from lastword.text.grammar.schema.words import without_blanks
from lastword.v1 import inference_pb2 as pb

_NAME = re.compile(r"[A-Za-z0-9_.:/-]{1,128}")
_ANNOTATIONS = {"title", "description", "$schema", "$defs", "definitions"}
_PLAIN_KEYWORDS = {"type", "properties", "required", *_ANNOTATIONS}


@dataclass(frozen=True)
class Tool:
    field: str
    name: str
    description: str
    parameters: dict[str, Any]
    """Shared with other requests."""
    is_strict: bool

    @property
    def for_template(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    @property
    def arguments_schema(self) -> dict[str, Any]:
        """A function seldom takes arguments that it does not list, so a plain list is taken to be all."""
        schema = self.parameters
        listed, required = schema.get("properties"), schema.get("required", [])
        is_plain = (
            schema.keys() <= _PLAIN_KEYWORDS and isinstance(listed, dict) and isinstance(required, list)
        )
        if is_plain and all(name in schema["properties"] for name in map(str, required)):
            schema = schema | {"additionalProperties": False}
        return schema | {"type": "object"}


@dataclass(frozen=True)
class ToolChoice:
    callable: Sequence[Tool]
    is_required: bool
    allows_several: bool


def read_tools(proto: Sequence[pb.Tool], model: Model) -> list[Tool]:
    check_count("tools", proto, limits.TOOLS)
    check_bytes("tools", sum(tool.ByteSize() for tool in proto), limits.TOOL_BYTES)
    tools: dict[str, Tool] = {}
    for index, tool in enumerate(proto):
        field = f"tools[{index}]"
        if not _NAME.fullmatch(tool.name):
            complaint = f"must be 1 to 128 letters, digits or any of _.:/-, not {quoted(tool.name)}"
            raise invalid(f"{field}.name", complaint)
        if tool.name in tools:
            raise invalid(f"{field}.name", f"is {quoted(tool.name)}, as is {tools[tool.name].field}.name")
        parameters = _parameters(f"{field}.parameters", tool, model)
        tools[tool.name] = Tool(field, tool.name, tool.description, parameters, tool.strict)
    return list(tools.values())


def _parameters(field: str, tool: pb.Tool, model: Model) -> dict[str, Any]:
    text = "{}" if tool.parameters in ("", "null", "[]") else tool.parameters
    schema = model.parsed_schemas.get(text, lambda: without_blanks(read_object(field, text)))
    if tool.strict and schema.get("type", "object") != "object":
        raise invalid(field, 'must describe an object: set "type" to "object"')
    return schema or {"type": "object", "properties": {}}


def read_tool_choice(proto: pb.GenerateRequest, tools: Sequence[Tool], model: Generator) -> ToolChoice:
    # A model that was never taught to call tools tends to make the same call again.
    is_taught = bool(tools and model.tool_prompts and model.tool_prompts.is_native)
    several = proto.parallel_tool_calls if proto.HasField("parallel_tool_calls") else is_taught
    match proto.tool_choice:
        case "" | "auto":
            return ToolChoice(tools, is_required=False, allows_several=several)
        case "none":
            return ToolChoice([], is_required=False, allows_several=False)
        case _ if not tools:
            raise invalid("tool_choice", f"is {quoted(proto.tool_choice)}, but there are no tools")
        case "required":
            return ToolChoice(tools, is_required=True, allows_several=several)
    name = proto.tool_choice.removeprefix(BY_NAME)
    if named := [tool for tool in tools if tool.name == name]:
        return ToolChoice(named, is_required=True, allows_several=False)
    complaint = f"must be auto, none, required or a tool's name, not {quoted(name)}"
    raise invalid("tool_choice", complaint)
