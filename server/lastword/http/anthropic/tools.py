"""The tools of a request, as its conversation loads, adds and removes them."""

from lastword.core.requests import BY_NAME
from lastword.http.content import lines
from lastword.http.fields import Fields, Value
from lastword.http.tools import Offer, Origin, give_tools
from lastword.v1 import inference_pb2 as pb

_CHOICES = {"auto": "auto", "any": "required", "none": "none", "tool": BY_NAME}


class Toolbox:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._offers: list[Offer] = []
        self._hidden: set[str] = set()
        self._hides = True
        for item in fields.items("tools"):
            self._define(item.fields())

    def load(self, name: str) -> None:
        self._hidden.discard(name)

    def change(self, block: Fields, *, adds: bool) -> None:
        tool = block.need("tool").fields()
        if tool.need("type").one_of("tool_reference", "tool_definition") == "tool_definition":
            self._define(tool.need("definition").fields())
        elif adds:
            self.load(tool.need("name").text())
        else:
            self._hidden.add(tool.need("name").text())

    def read_choice(self, proto: pb.GenerateRequest) -> None:
        """Gives the request the tools that are left."""
        choice = self._fields.inner("tool_choice")
        kind = given.one_of(*_CHOICES) if (given := choice.take("type")) else "auto"
        name = choice.need("name").text() if kind == "tool" else ""
        self.load(name)
        give_tools(self._fields, proto, (o for o in self._offers if o.tool.name not in self._hidden))
        if proto.tools or kind in ("any", "tool"):
            proto.tool_choice = _CHOICES[kind] + name
        if (one_only := choice.take("disable_parallel_tool_use")) and proto.tools:
            proto.parallel_tool_calls = not one_only.flag()

    def _define(self, fields: Fields) -> None:
        fields.skip("cache_control", "eager_input_streaming", "allowed_callers")
        kind, schema = fields.text("type"), fields.take("input_schema")
        if not schema and kind not in ("", "custom"):
            fields.leave_out(kind)  # Anthropic's own, which its servers run or only its models know
            if kind.startswith("tool_search"):  # without which nothing would load the deferred ones
                self._hidden, self._hides = set(), False
            return
        name, schema = fields.need("name"), schema or fields.need("input_schema")
        examples = (f"Example: {text}" for text in map(Value.json_text, fields.items("input_examples")))
        tool = pb.Tool(
            name=name.text(),
            description=lines([fields.text("description"), *examples]),
            parameters=schema.json_text(),
            strict=fields.flag("strict"),
        )
        paths = {"name": name.path, "parameters": schema.path}
        self._offers.append(Offer(Origin("function", tool.name), tool, paths))
        if fields.flag("defer_loading") and self._hides:
            self._hidden.add(tool.name)
