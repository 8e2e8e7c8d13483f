"""The `tools` and `input` of a request for a Response. Items of the input may add further tools."""

from collections.abc import Container, Iterable, Iterator

from lastword.core.errors import quoted
from lastword.core.limits import check_bytes
from lastword.http import unsupported
from lastword.http.content import Piece, lines, message_of
from lastword.http.fields import Fields, Value
from lastword.http.messages import joined, read_content, read_message, read_thought
from lastword.http.openai.references import resolved
from lastword.http.sealed import unseal
from lastword.http.tools import SEARCH, Offer, Origin, read_arguments, read_input, read_offer
from lastword.v1 import inference_pb2 as pb

_NAMESPACE_BYTES = 128  # it is copied into the name of each of its tools
_HOSTED_ITEMS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
)
_BUILT_IN_CALLS = ("local_shell_call", "shell_call", "apply_patch_call")
"""Of tools that only OpenAI's models know. A history that began there may have them."""
_OUTPUTS = tuple(f"{call}_output" for call in ("function_call", "custom_tool_call", *_BUILT_IN_CALLS))


class Input:
    def __init__(self, fields: Fields) -> None:
        self.effort = ""
        """The last that an item sets."""
        self._listed = list(_offers(fields.items("tools")))
        self._added: dict[str, Offer] = {}
        instructions = fields.text("instructions")
        self.messages = [pb.Message(role="system", content=instructions)] if instructions else []
        if not (given := fields.need("input", becomes="messages")).raw:
            given.refuse("is empty: send text or messages")
        if isinstance(given.raw, str):
            self.messages.append(pb.Message(role="user", content=given.text()))
        else:
            messages = (self._read(item.fields()) for item in resolved(list(given.items())))
            self.messages += joined(filter(None, messages), ("assistant",))

    @property
    def offers(self) -> list[Offer]:
        return [
            *(offer for offer in self._listed if offer.tool.name not in self._added),
            *self._added.values(),
        ]

    def _read(self, item: Fields) -> pb.Message | None:
        item.skip("id", "status", "phase", "caller", "execution")
        if not (kind := item.take("type")):
            return read_message(item)
        match name := kind.text():
            case "message":
                return read_message(item)
            case "agent_message":  # from another of Codex's agents
                return message_of(read_content(item.take("content")), role="user", name=item.text("author"))
            case "reasoning":
                shown, summary = read_thought(item.take("content")), read_thought(item.take("summary"))
                hidden = unseal(item.text("encrypted_content"))
                if thought := shown or hidden or summary:
                    return pb.Message(role="assistant", reasoning=thought)
            case "function_call" | "custom_tool_call":
                origin = Origin(name.partition("_")[0], item.text("name"), item.text("namespace"))
                return _call(item, origin.full_name, read_input(origin.kind, item))
            case _ if name in (*_BUILT_IN_CALLS, "tool_search_call"):
                arguments = read_arguments(item.take("action", "operation", "arguments"))
                return _call(item, name.removesuffix("_call"), arguments)
            case "shell_call_output":
                return _result(item, item.need("output").any_json())
            case _ if name in _OUTPUTS:
                return _result(item, *read_content(item.take("output"), is_result=True))
            case "tool_search_output":
                return _result(item, f"You can now call: {self._add_tools(item) or 'no further tools'}.")
            case "additional_tools":
                item.skip("role")
                self._add_tools(item)
            case "configuration_update":
                unsupported.refuse(item, unsupported.CONFIGURATION_UPDATE)
                self.effort = item.inner("reasoning").text("effort") or self.effort
            case _ if name in _HOSTED_ITEMS:
                item.leave_out(name)
            case "item_reference" | "compaction":
                kind.refuse(f"cannot be {name}: {unsupported.STATELESS}")
            case _:
                kind.refuse(f"must be that of a message, a thought, a call or its output, not {quoted(name)}")
        return None

    def _add_tools(self, item: Fields) -> str:
        added = {offer.tool.name: offer for offer in _offers(item.items("tools"))}
        self._added |= added
        return ", ".join(added)


def _call(item: Fields, name: str, arguments: str) -> pb.Message:
    call = pb.ToolCall(id=item.text("call_id"), name=name, arguments=arguments)
    return pb.Message(role="assistant", tool_calls=[call])


def _result(item: Fields, *pieces: Piece) -> pb.Message:
    tool = Origin("function", item.text("name"), item.text("namespace"))
    name = tool.full_name if tool.name else ""
    return message_of(pieces, role="tool", tool_call_id=item.text("call_id"), name=name)


def _is_built_in(kind: str, tool: Container[str]) -> bool:
    """OpenAI's servers run it, or only its models know it. With a schema, it is a misspelt function."""
    has_schema = "parameters" in tool or "function" in tool
    return kind == SEARCH or not (kind in ("", "function", "custom") or has_schema)


def _offers(listed: Iterable[Value], namespace: str = "") -> Iterator[Offer]:
    for item in listed:
        fields = item.fields()
        match item.raw:
            case {"type": "namespace"} if not namespace:
                fields.skip("type")
                name, about = fields.need("name"), fields.text("description")
                check_bytes(name.path, len(name.text().encode()), _NAMESPACE_BYTES)
                members = list(_offers(fields.items("tools"), name.text()))
                for first in members[:1]:  # a template has no place for it, and once is enough
                    first.tool.description = lines([about, first.tool.description])
                yield from members
            case {"type": "tool_search", "execution": "client"}:
                fields.skip("type", "execution")
                tool = pb.Tool(name=SEARCH, description=fields.text("description"))
                tool.parameters = schema.json_text() if (schema := fields.take("parameters")) else ""
                yield Offer(Origin(SEARCH, SEARCH), tool, {})
            case {"type": str(kind)} if _is_built_in(kind, item.raw):
                fields.leave_out(kind)
            case _:
                yield read_offer(fields, namespace)
