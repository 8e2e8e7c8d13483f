"""The one constraint of a request, under any of the names that OpenAI, vLLM and llama.cpp have for it."""

from collections.abc import Iterator
from typing import NamedTuple

from lastword.core.errors import invalid
from lastword.http import unsupported
from lastword.http.fields import Fields, Value
from lastword.v1 import inference_pb2 as pb

ANY_OBJECT = '{"type": "object"}'


class _Constraint(NamedTuple):
    path: str
    request: pb.GenerateRequest
    """With that one field set."""
    is_lenient: bool = False


def read_constraint(fields: Fields, proto: pb.GenerateRequest, response_format: Value | None) -> None:
    structured = fields.inner("structured_outputs")
    unsupported.refuse(structured, unsupported.STRUCTURED_OUTPUTS)
    given = [
        *_llama_cpp(fields),
        *_vllm(fields, "guided_"),
        *_vllm(structured, ""),
        *(_openai(response_format) if response_format else ()),
    ]
    # Clients ask for JSON mode and give its schema elsewhere.
    if any(request.json_schema not in ("", ANY_OBJECT) for _, request, _ in given):
        given = [constraint for constraint in given if constraint.request.json_schema != ANY_OBJECT]
    if not given:
        return
    path, request, _ = given[0]
    for other in given:
        if other.request != request:
            raise invalid(other.path, f"cannot be set together with {path}: set at most one")
    proto.MergeFrom(request)
    proto.lenient_json_schema = all(constraint.is_lenient for constraint in given)
    [(field, _)] = request.ListFields()
    fields.rename(field.name, path)


def _llama_cpp(fields: Fields) -> Iterator[_Constraint]:
    schema, grammar = fields.take("json_schema"), fields.take("grammar")
    # `{}` means any JSON, but beside a grammar it is only a box of a form that was left blank.
    if schema and not (grammar and schema.raw == {}):
        yield from _schema(schema)
    if grammar and grammar.text():
        yield _Constraint(grammar.path, pb.GenerateRequest(grammar=grammar.text()))


def _vllm(fields: Fields, prefix: str) -> Iterator[_Constraint]:
    if schema := fields.take(f"{prefix}json"):
        yield from _schema(schema)
    if (mode := fields.take(f"{prefix}json_object")) and mode.flag():
        yield _Constraint(mode.path, pb.GenerateRequest(json_schema=ANY_OBJECT))
    if (grammar := fields.take(f"{prefix}grammar")) and grammar.text():
        yield _Constraint(grammar.path, pb.GenerateRequest(grammar=grammar.text()))
    if (regex := fields.take(f"{prefix}regex")) and regex.text():
        yield _Constraint(regex.path, pb.GenerateRequest(regex=regex.text()))
    if choices := fields.take(f"{prefix}choice"):
        values = [item.text() for item in choices.items()]
        yield _Constraint(choices.path, pb.GenerateRequest(choices=pb.Choices(values=values)))


def _openai(given: Value) -> Iterator[_Constraint]:
    """Chat puts the schema inside `json_schema`. Responses and llama.cpp put it beside `type`."""
    fields = given.fields()
    kind = fields.need("type").one_of("text", "json_object", "json_schema")
    if kind == "text":
        return
    holder = inner.fields() if (inner := fields.take("json_schema")) else fields
    holder.skip("name")
    is_lenient = not holder.flag("strict")
    if schema := holder.take("schema"):
        yield _Constraint(schema.path, pb.GenerateRequest(json_schema=schema.json_text()), is_lenient)
    else:
        yield _Constraint(given.path, pb.GenerateRequest(json_schema=ANY_OBJECT))


def _schema(given: Value) -> Iterator[_Constraint]:
    if text := given.text() if isinstance(given.raw, str) else given.json_text():
        yield _Constraint(given.path, pb.GenerateRequest(json_schema=text))
