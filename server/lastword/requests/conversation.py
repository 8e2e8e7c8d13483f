"""A request's messages, checked once and then rendered whole or in part."""

import math
from collections.abc import Sequence
from typing import Any

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, invalid, quoted
from lastword.core.limits import check_count
from lastword.requests.checks import check_text_size, read_object
from lastword.requests.contents import read_contents
from lastword.requests.model import Generator, Model
from lastword.requests.pictures import Picture, Placed, widened
from lastword.requests.prefill import check_final_message, prompt_ending
from lastword.requests.template_variables import THINKING_SWITCHES, ChatProto, read_variables, variables_size
from lastword.requests.tool_results import pair_results
from lastword.requests.tools import Tool
from lastword.system.stopping import may_stop
from lastword.text.long_texts import Ends
from lastword.text.lossless import result_in_words
from lastword.text.picture_marks import Slot
from lastword.v1 import inference_pb2 as pb

_ROLES = ("system", "user", "assistant", "tool")


class Conversation:
    def __init__(
        self,
        proto: ChatProto,
        tools: Sequence[Tool],
        model: Model,
        ends: Ends | None = None,
        *,
        key_digest: bytes = b"",
    ) -> None:
        """`ends` is all that is wanted of a prompt that is too long."""
        if not isinstance(model, Generator) or model.tool_prompts is None:
            raise Refusal(
                Reason.UNSUPPORTED_BY_MODEL,
                f"{model.name} has no chat template: send a prompt in place of messages",
            )
        self._model, self._prompts, self._ends = model, model.tool_prompts, ends
        self._variables, self._variables_size = read_variables(proto, model), variables_size(proto)
        check_count("messages", proto.messages, limits.MESSAGES)
        for index, message in enumerate(proto.messages):
            may_stop()
            _check(f"messages[{index}]", message)
        check_final_message(proto)
        self._contents = read_contents(proto.messages, model)
        self._continues = proto.continue_final_message
        self._messages, self._pairing = proto.messages, pair_results(proto.messages)
        self._tools = [tool.for_template for tool in tools]
        choice, salt = (
            (proto.tool_choice, proto.cache_salt) if isinstance(proto, pb.GenerateRequest) else ("", "")
        )
        self._may_call, self._scope = choice != "none", f"{key_digest.hex()} {salt}"
        self._may_think = proto.reasoning_effort != "none"
        self.roles = [message.role for message in proto.messages]

    def encode(self, indices: Sequence[int] | None = None) -> list[int]:
        return self.encode_with_pictures(indices)[0]

    def encode_with_pictures(self, indices: Sequence[int] | None = None) -> tuple[list[int], list[Placed]]:
        """The ids of the prompt that has the messages at `indices`, or all of them, and its pictures."""
        indices = range(len(self.roles)) if indices is None else indices
        size = sum(_text_size(self._messages[index]) for index in indices) + self._variables_size
        check_text_size("messages", size, self._model)
        prompt, pictures = self._encode(indices, continues=self._continues)
        return prompt if self._continues else prompt + self._end_of_thought(prompt), pictures

    @property
    def tail_length(self) -> int:
        """No fewer than the tokens of the generation prompt. A message, too, may switch thinking."""
        assert self._model.chat_template is not None
        variables = {name: value for name, value in self._variables.items() if name != "documents"}
        switched = (variables | dict.fromkeys(THINKING_SWITCHES, is_on) for is_on in (True, False))
        tails = map(self._model.chat_template.tail, switched)
        # One more, since a message's last token may be joined with what follows it.
        return 1 + max(len(tail + self._end_of_thought(tail)) for tail in tails)

    def preamble(self) -> list[int]:
        """Ids that agree with the prompt's up to its first turn: through the system message and the tools."""
        count = next((index for index, role in enumerate(self.roles) if role != "system"), len(self.roles))
        question = {"role": "user", "content": "\N{SECTION SIGN}"}
        return self._encode(range(count), question, continues=False)[0]

    def _encode(
        self, positions: Sequence[int], *after: dict[str, Any], continues: bool
    ) -> tuple[list[int], list[Placed]]:
        indices = [self._pairing.order[position] for position in positions]
        pictures = [picture for index in indices for picture in self._pictures_in(index)]
        token_ids = self._prompts.encode(
            [*map(self._entry, indices), *after],
            self._tools,
            self._variables,
            may_call=self._may_call,
            continues=continues,
            ends=None if pictures else self._ends,  # a picture may be anywhere between the two
            scope=self._scope,
            slots=[Slot(picture.processor.slot, picture.layout.text) for picture in pictures],
        )
        return widened(token_ids, pictures) if pictures else (token_ids, [])

    def _pictures_in(self, index: int) -> Sequence[Picture]:
        return self._contents[index].pictures if index in self._contents else ()

    def _entry(self, index: int) -> dict[str, Any]:
        may_stop()
        message = self._messages[index]
        text = self._contents[index].text if index in self._contents else message.content
        entry: dict[str, Any] = {"role": message.role, "content": text}
        if message.reasoning:
            entry["reasoning"] = message.reasoning
        if index in self._pairing.misleading:
            return {"role": "user", "content": result_in_words(text, message.name)}
        if call := self._pairing.calls.get(index):
            return entry | {"tool_call_id": call.id or call.name, "name": call.name}
        if message.tool_call_id:
            entry["tool_call_id"] = message.tool_call_id
        if message.name or message.tool_call_id:
            entry["name"] = message.name
        if calls := message.tool_calls:
            # A call with no result goes last, or it would be read as having the next one's.
            answered_at = self._pairing.answered_at
            places = sorted(range(len(calls)), key=lambda place: answered_at.get((index, place), math.inf))
            entry["tool_calls"] = [_call(calls[place]) for place in places]
        return entry

    def _end_of_thought(self, prompt: Sequence[int]) -> list[int]:
        """Some templates have no switch, and open a thought whatever they are told."""
        thought = self._prompts.thought
        if self._may_think or not (thought and prompt_ending(prompt, self._model).endswith(thought.opening)):
            return []
        return self._model.tokenizer.encode(thought.cut_short, add_special_tokens=False)


def _check(field: str, message: pb.Message) -> None:
    if message.role not in _ROLES:
        raise invalid(f"{field}.role", f"must be one of {', '.join(_ROLES)}, not {quoted(message.role)}")
    for name in ("tool_calls", "reasoning"):
        if getattr(message, name) and message.role != "assistant":
            raise invalid(f"{field}.{name}", "can be set only where the role is assistant")
    if message.tool_call_id and message.role != "tool":
        raise invalid(f"{field}.tool_call_id", "can be set only where the role is tool")


def _text_size(message: pb.Message) -> int:
    return message.ByteSize() - sum(part.image.ByteSize() for part in message.parts)


def _call(call: pb.ToolCall) -> dict[str, Any]:
    """An agent sends a damaged call again at every turn, so refusing it would end the conversation."""
    arguments: dict[str, Any] | str
    try:
        arguments = read_object("arguments", call.arguments.strip() or "{}")
    except Refusal:
        arguments = call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id or call.name, "type": "function", "function": function}
