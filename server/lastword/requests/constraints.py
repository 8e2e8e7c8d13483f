"""From a request's constraint and tools to the forms that its answer may have, and the tags in them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lastword.core import limits
from lastword.core.constraint import Constraint, ConstraintError
from lastword.core.endings import StopReason
from lastword.core.errors import invalid
from lastword.core.limits import check_bytes, check_count
from lastword.core.markup import Splitter
from lastword.core.thoughts import NO_THOUGHTS, Thoughts
from lastword.requests.checks import read_json
from lastword.requests.model import Generator
from lastword.requests.prefill import check_answer, thinking_after
from lastword.requests.tool_grammars import enforced_schemas
from lastword.requests.tools import Tool, ToolChoice, read_tool_choice
from lastword.text.calls.format import Expected
from lastword.text.calls.thought import THINK
from lastword.text.grammar import grammars
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.schema.relaxing import relaxed
from lastword.text.grammar.schema.words import NO_KEYWORD, constrains_nothing, unwrapped, without_blanks
from lastword.text.markup import Scanner
from lastword.v1 import inference_pb2 as pb

_FIELDS = ("json_schema", "regex", "grammar", "choices")


@dataclass(frozen=True)
class AnswerRules:
    constraint: Constraint | None
    splitter: Callable[[], Splitter] | None = None
    sought_tags: Sequence[str] = ()
    """Those that the splitter must see even where there is no constraint."""
    thought_tag: str = ""
    """What would open a thought, unless the prompt rules that out."""
    thoughts: Thoughts = NO_THOUGHTS
    closings: Sequence[str] = ()
    """The ways to end a thought."""


def constrain(
    proto: pb.GenerateRequest, tools: Sequence[Tool], prompt: Sequence[int], model: Generator
) -> AnswerRules:
    field, choice = _only_constraint(proto), read_tool_choice(proto, tools, model)
    form = _constraint(proto, field, model) if field else None
    if not (proto.messages and model.tool_prompts):
        return AnswerRules(model.constraints.constraint([form]) if form else None)
    if choice.callable and field not in (None, "json_schema"):
        raise invalid(str(field), "cannot be set together with tools: only json_schema can")
    call_format, expected = model.tool_prompts.format, _expected(proto, form, choice, prompt, model)
    check_answer(proto, expected.thinking, choice, model)
    if proto.continue_final_message and call_format.ends_with_prose:
        return AnswerRules(model.constraints.constraint([form]) if form else None)
    expected = replace(expected, tools=enforced_schemas(choice.callable, expected, model))
    with _blaming("tools" if tools else str(field)):
        constraint = model.constraints.constraint(forms) if (forms := call_format.forms(expected)) else None
    return AnswerRules(
        constraint,
        functools.partial(Scanner, call_format.reader(expected)),
        call_format.sought_tags(expected),
        expected.thought.tag if expected.marks_thoughts else "",
        call_format.thoughts(expected),
        call_format.closings(expected),
    )


def _only_constraint(proto: pb.GenerateRequest) -> str | None:
    given = [field.name for field, _ in proto.ListFields() if field.name in _FIELDS]
    if len(given) > 1:
        raise invalid(given[1], f"cannot be set together with {given[0]}: set at most one")
    return given[0] if given else None


def _constraint(proto: pb.GenerateRequest, field: str, model: Generator) -> Form:
    with _blaming(field):
        json_after = () if field == "json_schema" else None
        form = Form(_grammar(proto, field, model), StopReason.CONSTRAINT_COMPLETE, json_after)
        model.constraints.constraint([form])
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
        return grammars.from_schema(_schema(field, text, is_lenient=proto.lenient_json_schema))
    check_bytes(field, len(text.encode()), limits.GRAMMAR_BYTES)
    if field == "regex":
        return grammars.from_regex(text)
    if not text.strip():
        raise invalid(field, "is blank, and so constrains nothing")
    return grammars.from_lark_or_gbnf(text, model.tokenizer.token_id, {*model.eos_ids, model.vocabulary})


def _schema(field: str, text: str, *, is_lenient: bool) -> dict[str, Any] | bool:
    schema = unwrapped(read_json(field, text))
    if not isinstance(schema, dict | bool):
        raise invalid(field, "must be a JSON object, or true")
    if constrains_nothing(schema):
        raise invalid(field, NO_KEYWORD)
    kept: dict[str, Any] | bool = without_blanks(schema)
    return relaxed(kept) if is_lenient and isinstance(kept, dict) else kept


def _expected(
    proto: pb.GenerateRequest,
    constraint: Form | None,
    choice: ToolChoice,
    prompt: Sequence[int],
    model: Generator,
) -> Expected:
    assert model.tool_prompts is not None
    thought = model.tool_prompts.thought
    return Expected(
        thought=thought or THINK,
        thinking=thinking_after(proto, prompt, model),
        may_think=proto.reasoning_effort != "none",
        constraint=constraint,
        shows_tools=bool(proto.tools),
        tools={},
        requires_call=choice.is_required,
        allows_several=choice.allows_several,
    )


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except (ConstraintError, TranslationError) as error:
        raise invalid(field, f"cannot be used: {error}") from None
