"""From `system` and `messages`, whose content is a list of blocks, to a template's messages."""

import re
from collections.abc import Iterator

from lastword.http.anthropic.tools import Toolbox
from lastword.http.content import Piece, message_of, read_media
from lastword.http.fields import Fields, Value
from lastword.http.messages import joined
from lastword.http.sealed import unseal
from lastword.http.tools import read_arguments
from lastword.v1 import inference_pb2 as pb

# Claude Code's first system line is for Anthropic's accounts. It varies, which would spoil the cache.
_BILLING = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_ANTHROPICS_OWN = ("redacted_thinking", "_tool_use", "_tool_result")
"""How the types of those blocks end that only its servers can read."""


class Conversation:
    def __init__(self, fields: Fields, toolbox: Toolbox) -> None:
        self.effort = ""
        """The last that a system message sets."""
        self._toolbox = toolbox
        pieces = self._pieces(fields.take("system"))
        system = [_BILLING.sub("", piece) if isinstance(piece, str) else piece for piece in pieces]
        self.messages = [message_of(system, role="system")] if any(piece != "" for piece in system) else []
        if not (turns := [*joined(self._read(given := fields.need("messages")), ("user", "assistant"))]):
            given.refuse("is empty: send at least one")
        self.messages += turns

    def _read(self, given: Value) -> Iterator[pb.Message]:
        turns = [item.fields() for item in given.items()]
        roles = [turn.need("role").one_of("user", "assistant", "system") for turn in turns]
        last_user = max((index for index, role in enumerate(roles) if role == "user"), default=0)
        for index, (turn, role) in enumerate(zip(turns, roles, strict=True)):
            self.effort = turn.inner("output_config").text("effort") or self.effort
            content = turn.take("content") if role == "system" else turn.need("content")
            if content is None or (turn.text("clear_at") == "next_user_message" and index < last_user):
                continue
            if isinstance(content.raw, str):
                yield pb.Message(role=role, content=content.text())
            else:
                yield from filter(None, (self._block(role, item.fields()) for item in content.items()))

    def _block(self, role: str, block: Fields) -> pb.Message | None:
        block.skip("cache_control", "caller")
        match role, (kind := block.need("type")).text():
            case "assistant", "thinking":
                hidden = unseal(block.text("signature"))
                return pb.Message(role=role, reasoning=block.text("thinking") or hidden)
            case "assistant", "tool_use":
                call_id, name = block.text("id"), block.text("name")
                self._toolbox.load(name)
                call = pb.ToolCall(id=call_id, name=name, arguments=read_arguments(block.take("input")))
                return pb.Message(role=role, tool_calls=[call])
            case "user", "tool_result":
                pieces = self._pieces(block.take("content"), is_result=True)
                if block.flag("is_error") or block.text("status") == "failed":
                    pieces = _as_error(pieces)
                return message_of(pieces, role="tool", tool_call_id=block.text("tool_use_id"))
            case "system", "tool_addition" | "tool_removal" as change:
                self._toolbox.change(block, adds=change == "tool_addition")
            case "assistant", name if name.endswith(_ANTHROPICS_OWN):
                block.leave_out(name)
            case _, "thinking" | "tool_use" | "tool_result" as name:
                kind.refuse(f"cannot be {name} where the role is {role}")
            case _:
                return message_of(self._pieces_of(block, kind, is_result=False), role=role)
        return None

    def _pieces(self, content: Value | None, *, is_result: bool = False) -> list[Piece]:
        if content is None or isinstance(content.raw, str):
            return [content.text()] if content else []
        blocks = map(Value.fields, content.items())
        inner = (self._pieces_of(block, block.need("type"), is_result=is_result) for block in blocks)
        return [piece for pieces in inner for piece in pieces]

    def _pieces_of(self, block: Fields, kind: Value, *, is_result: bool) -> list[Piece]:
        block.skip("cache_control", "citations")
        match kind.text():
            case "text":
                return [block.need("text").text()]
            case "compaction":
                return [block.text("content")]
            case "search_result":
                return [block.text("title"), block.text("source"), *self._pieces(block.need("content"))]
            case "document" if (source := block.inner("source")).text("type") in ("text", "content"):
                pieces = self._pieces(source.need("data", "content"), is_result=is_result)
                return [block.text("title"), block.text("context"), *pieces]
            case "tool_reference":
                self._toolbox.load(name := block.need("tool_name").text())
                return [f"You can now call {name}."]
        return [read_media(block, kind, is_result=is_result)]


def _as_error(pieces: list[Piece]) -> list[Piece]:
    first, *rest = [piece for piece in pieces if piece != ""] or [""]
    if isinstance(first, bytes):
        return ["Error:", first, *rest]
    return [first if first.startswith("Error") else f"Error: {first}", *rest]
