"""Tools and their calls in OpenAI's shapes, which Ollama shares. The service knows only functions."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lastword.core.errors import quoted
from lastword.core.requests import BY_NAME
from lastword.http import free_text
from lastword.http.fields import Fields, Value
from lastword.v1 import inference_pb2 as pb

SEARCH = "tool_search"


@dataclass(frozen=True)
class Origin:
    """What the caller knows a tool as."""

    kind: str
    name: str
    namespace: str = ""

    @property
    def full_name(self) -> str:
        """What the model knows it as."""
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


Origins = Mapping[str, Origin]
"""By full name."""


@dataclass(frozen=True)
class Offer:
    origin: Origin
    tool: pb.Tool
    paths: Mapping[str, str]
    """Where the caller wrote the tool's fields."""


def read_tools(fields: Fields, proto: pb.GenerateRequest) -> Origins:
    return read_choice(fields, proto, [read_offer(item.fields()) for item in fields.items("tools")])


def read_offer(fields: Fields, namespace: str = "") -> Offer:
    kind, own = _unwrapped(fields)
    name = own.need("name")
    origin, paths = Origin(kind, name.text(), namespace), {"name": name.path}
    tool = pb.Tool(name=origin.full_name, description=own.text("description"), strict=own.flag("strict"))
    own.skip("defer_loading", "output_schema")
    if kind == "custom":
        tool.parameters = free_text.schema(own.inner("format"))
    elif (parameters := own.take("parameters")) and parameters.raw != []:  # which is PHP's empty object
        tool.parameters, paths["parameters"] = parameters.json_text(), parameters.path
    return Offer(origin, tool, paths)


def read_choice(fields: Fields, proto: pb.GenerateRequest, offers: list[Offer]) -> Origins:
    """Gives the request those of the offers that its `tool_choice` allows."""
    choice, parallel = fields.take("tool_choice"), fields.take("parallel_tool_calls")
    if choice and isinstance(choice.raw, dict) and choice.raw.get("type") == "allowed_tools":
        (outer := choice.fields()).skip("type")
        allowed = inner.fields() if (inner := outer.take("allowed_tools")) else outer
        offers = _allowed(offers, allowed.need("tools").items())
        choice = allowed.take("mode")
    if choice and isinstance(choice.raw, dict):
        proto.tool_choice = BY_NAME + _named(choice.fields()).full_name
    elif choice and (offers or choice.text() not in ("auto", "none")):
        proto.tool_choice = choice.text()
    if parallel and offers:
        proto.parallel_tool_calls = parallel.flag()
    give_tools(fields, proto, offers)
    return {offer.tool.name: offer.origin for offer in offers}


def give_tools(fields: Fields, proto: pb.GenerateRequest, offers: Iterable[Offer]) -> None:
    for index, offer in enumerate(offers):
        proto.tools.append(offer.tool)
        for name, path in offer.paths.items():
            fields.rename(f"tools[{index}].{name}", path)


def read_call(fields: Fields) -> pb.ToolCall:
    kind, own = _unwrapped(fields)
    fields.skip("index")
    own.skip("index")
    return pb.ToolCall(id=fields.text("id"), name=own.text("name"), arguments=read_input(kind, own))


def read_input(kind: str, call: Fields) -> str:
    if kind == "custom":
        return json.dumps({free_text.KEY: call.text("input")}, ensure_ascii=False)
    return read_arguments(call.take("arguments"))


def read_arguments(given: Value | None) -> str:
    """OpenAI writes them as JSON in a string, and the others as they are."""
    if given is None:
        return "{}"
    return (given.text() or "{}") if isinstance(given.raw, str) else given.any_json()


def _unwrapped(fields: Fields) -> tuple[str, Fields]:
    """Chat puts a tool's fields in an object named for its type, and Responses beside `type`."""
    given = fields.take("type")
    kind = given.one_of("function", "custom") if given and given.text() else "function"
    return kind, inner.fields() if (inner := fields.take(kind)) else fields


def _named(fields: Fields) -> Origin:
    kind, own = _unwrapped(fields)
    return Origin(kind, own.need("name").text(), own.text("namespace"))


def _allowed(offers: list[Offer], listed: Iterable[Value]) -> list[Offer]:
    known, names, namespaces = {offer.tool.name for offer in offers}, set(), set()
    for item in listed:
        match item.raw:
            case {"type": "namespace"}:
                namespaces.add(item.fields().need("name").text())
            case {"type": "tool_search"}:
                names.add(SEARCH)
            case {"type": str(kind)} if kind not in ("function", "custom"):
                pass  # a hosted tool, which was left out
            case _:
                if (name := _named(item.fields()).full_name) not in known:
                    item.refuse(f"names {quoted(name)}, which is not among the tools")
                names.add(name)
    return [offer for offer in offers if offer.tool.name in names or offer.origin.namespace in namespaces]
