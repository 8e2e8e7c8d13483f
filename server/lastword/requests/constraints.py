"""From a request's constraint and tools to the forms that its answer may have, and the tags in them."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lastword.core import limits
from lastword.core.constraint import Constraint, ConstraintError
from lastword.core.endings import StopReason
from lastword.core.errors import invalid
from lastword.core.limits import check_bytes, check_count
from lastword.core.requests import Markup, Thinking
from lastword.requests.checks import read_json
from lastword.requests.conversation import prompt_ending
from lastword.requests.model import Generator
from lastword.requests.tools import Tool, ToolChoice, read_tool_choice
from lastword.text.calls.format import CallFormat
from lastword.text.grammar import grammars
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.schema.words import ADVICE, constrains_nothing, is_mistaken, unwrapped
from lastword.text.markup import END_OF_THOUGHT, LEAD, THOUGHT
from lastword.v1 import inference_pb2 as pb

_FIELDS = ("json_schema", "regex", "grammar", "choices")
_NO_KEYWORD = f"constrains nothing, as it has no keyword. {ADVICE}, and {{}} allows anything"
_OPENS_A_THOUGHT = re.compile((LEAD + THOUGHT).encode())


def constrain(
    proto: pb.GenerateRequest, tools: Sequence[Tool], prompt: Sequence[int], model: Generator
) -> tuple[Constraint | None, Markup]:
    field, choice = _only_constraint(proto), read_tool_choice(proto, tools, model)
    markup = Markup(_thinking(prompt, model) if proto.messages else Thinking.NEVER)
    forms = [_constraint(proto, field, model)] if field else []
    if tools:
        assert model.tool_prompts is not None
        call_format = model.tool_prompts.format
        if choice.callable:
            if field not in (None, "json_schema"):
                raise invalid(str(field), "cannot be set together with tools: only json_schema can")
            markup = _with_calls(markup, choice, call_format, beside_json=bool(field))
        forms = _with_tools(forms, choice, call_format)
    if not forms:
        return None, markup
    try:
        return model.compiler.constraint(_with_thought(forms, markup.thinking)), markup
    except ConstraintError as error:
        for tool in choice.callable:
            with _blaming(f"{tool.field}.parameters"):
                model.compiler.constraint([Form(_arguments(tool), None)])
        raise invalid("tools" if tools else str(field), f"cannot be used: {error}") from None


def _only_constraint(proto: pb.GenerateRequest) -> str | None:
    given = [field.name for field, _ in proto.ListFields() if field.name in _FIELDS]
    if len(given) > 1:
        raise invalid(given[1], f"cannot be set together with {given[0]}: set at most one")
    return given[0] if given else None


def _constraint(proto: pb.GenerateRequest, field: str, model: Generator) -> Form:
    with _blaming(field):
        json_after = () if field == "json_schema" else None
        form = Form(_grammar(proto, field, model), StopReason.CONSTRAINT_COMPLETE, json_after)
        model.compiler.constraint([form])
    return form


def _grammar(proto: pb.GenerateRequest, field: str, model: Generator) -> grammars.Grammar:
    if field == "choices":
        if not proto.choices.values:
            raise invalid(field, "needs at least one value")
        check_count(field, proto.choices.values, limits.CHOICES)
        check_bytes(field, proto.choices.ByteSize(), limits.SCHEMA_BYTES)
        return grammars.from_choices(proto.choices.values)
    text: str = getattr(proto, field)
    if field == "json_schema":
        check_bytes(field, len(text.encode()), limits.SCHEMA_BYTES)
        return grammars.from_schema(_schema(field, text))
    check_bytes(field, len(text.encode()), limits.GRAMMAR_BYTES)
    if field == "regex":
        return grammars.from_regex(text)
    if not text.strip():
        raise invalid(field, "is blank, and so constrains nothing")
    return grammars.from_lark_or_gbnf(text, model.tokenizer.token_id, {*model.eos_ids, model.vocabulary})


def _schema(field: str, text: str) -> dict[str, Any] | bool:
    schema = unwrapped(read_json(field, text))
    if not isinstance(schema, dict | bool):
        raise invalid(field, "must be a JSON object, or true")
    if constrains_nothing(schema):
        raise invalid(field, _NO_KEYWORD)
    return schema


def _with_tools(constrained: list[Form], choice: ToolChoice, call_format: CallFormat) -> list[Form]:
    others = [] if choice.is_required else constrained or [Form(call_format.prose(), None)]
    if not choice.callable:
        return others
    calls = call_format.calls(
        {tool.name: _arguments(tool) for tool in choice.callable},
        several=choice.allows_several,
        after_prose=not (choice.is_required or constrained),
    )
    return [Form(calls, StopReason.TOOL_CALLS, (call_format.tag,) if call_format.tag else ()), *others]


def _arguments(tool: Tool) -> grammars.Grammar:
    if is_mistaken(tool.parameters):
        raise invalid(f"{tool.field}.parameters", _NO_KEYWORD)
    return grammars.from_schema(tool.arguments_schema)


def _with_calls(markup: Markup, choice: ToolChoice, call_format: CallFormat, *, beside_json: bool) -> Markup:
    if beside_json:
        names = [tool.name for tool in choice.callable]
        return dataclasses.replace(markup, call_starts=call_format.starts(names))
    return dataclasses.replace(markup, call_starts=call_format.starts(), call_tag=call_format.tag)


def _with_thought(forms: list[Form], thinking: Thinking) -> list[Form]:
    if thinking is Thinking.NEVER:
        return forms
    thoughtful = [_after_thought(form, is_open=thinking is Thinking.OPEN) for form in forms]
    if thinking is Thinking.OPEN:
        return thoughtful
    if all(form.json_after is not None for form in forms):
        # A model that begins with white space must not find a thought its only way on.
        forms = [dataclasses.replace(form, grammar=grammars.after_lead(form.grammar)) for form in forms]
    return thoughtful + [dataclasses.replace(form, unless=_OPENS_A_THOUGHT) for form in forms]


def _after_thought(form: Form, *, is_open: bool) -> Form:
    json_after = None if form.json_after is None else (END_OF_THOUGHT, *form.json_after)
    return Form(grammars.after_thought(form.grammar, is_open=is_open), form.outcome, json_after)


def _thinking(prompt: Sequence[int], model: Generator) -> Thinking:
    """A template may open a thought for the model, or close an empty one to keep it from thinking."""
    source = model.chat_template.source if model.chat_template else ""
    if THOUGHT not in source and END_OF_THOUGHT not in source:
        return Thinking.NEVER
    end = prompt_ending(prompt, model)
    if end.endswith(THOUGHT):
        return Thinking.OPEN
    return Thinking.NEVER if end.endswith(END_OF_THOUGHT) else Thinking.OPTIONAL


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise invalid(field, f"cannot be used: {error}") from None
