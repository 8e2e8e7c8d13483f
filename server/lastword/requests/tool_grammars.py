"""Finds how much of each tool's schema to enforce: all of a strict one's, and of another what compiles."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from lastword.core.constraint import ConstraintError
from lastword.core.errors import invalid
from lastword.requests.model import Generator
from lastword.requests.tools import Tool
from lastword.text.calls.format import Expected, Tools
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.grammars import from_schema
from lastword.text.grammar.schema.relaxing import ever_looser, outline
from lastword.text.grammar.schema.words import NO_KEYWORD, is_mistaken


def enforced_schemas(tools: Sequence[Tool], expected: Expected, model: Generator) -> Tools:
    """Those with which the answer's forms compile. They are kept, as an agent sends the same at every turn.

    How much fits depends on what else is `expected`, so no request gets what was found for another kind.
    """
    if not tools:
        return {}
    key = repr(expected) + json.dumps([(tool.name, tool.parameters, tool.is_strict) for tool in tools])
    return model.enforced_schemas.get(key, lambda: _search(tools, expected, model))


def _search(tools: Sequence[Tool], expected: Expected, model: Generator) -> Tools:
    """Compiling tools one by one is slow, so it is done only to find those at fault."""
    assert model.tool_prompts is not None
    attempts: Sequence[Callable[[Tool], dict[str, Any]]] = (
        lambda tool: next(iter(_candidates(tool))),
        lambda tool: _first_that_compiles(tool, model),
        lambda tool: tool.arguments_schema if tool.is_strict else outline(tool.arguments_schema),
    )
    for schema_of in attempts:
        schemas = {tool.name: schema_of(tool) for tool in tools}
        try:
            model.constraints.constraint(model.tool_prompts.format.forms(replace(expected, tools=schemas)))
        except ConstraintError as error:
            fault = error
        else:
            return schemas
    raise invalid("tools", f"cannot be used: {fault}")


def _candidates(tool: Tool) -> Iterable[dict[str, Any]]:
    if not tool.is_strict:
        return ever_looser(tool.arguments_schema)
    if is_mistaken(tool.parameters):
        raise invalid(f"{tool.field}.parameters", NO_KEYWORD)
    return [tool.arguments_schema]


def _first_that_compiles(tool: Tool, model: Generator) -> dict[str, Any]:
    assert model.tool_prompts is not None
    notation = model.tool_prompts.format.notation
    for schema in _candidates(tool):
        try:
            model.constraints.constraint([Form(from_schema(schema, notation), None)])
        except ConstraintError as error:
            fault = error
        else:
            return schema
    raise invalid(f"{tool.field}.parameters", f"cannot be used, as the tool is strict: {fault}")
