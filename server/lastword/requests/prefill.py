"""How a chat's prompt ends: with a new turn, with none, or inside the last message."""

from collections.abc import Sequence

from lastword.core.errors import Reason, Refusal, invalid
from lastword.requests.contents import text_of
from lastword.requests.model import Generator, Model
from lastword.requests.template_variables import ChatProto
from lastword.requests.tools import ToolChoice
from lastword.text.calls.thought import Thinking
from lastword.v1 import inference_pb2 as pb

_FIELD = "continue_final_message"
_TAG_TOKENS = 24  # enough for a tag and its white space, even a byte at a time


def check_final_message(proto: ChatProto) -> None:
    if not proto.continue_final_message:
        return
    if proto.add_generation_prompt:
        raise invalid("add_generation_prompt", f"cannot be set together with {_FIELD}: it opens a new turn")
    if (last := proto.messages[-1]).role != "assistant":
        raise invalid(_FIELD, f"needs the assistant's message last, not one whose role is {last.role}")
    if last.tool_calls:
        raise invalid(_FIELD, "cannot go on from tool_calls: send their results")


def prompt_ending(prompt: Sequence[int], model: Model, before: str = "") -> str:
    """Enough of its last text to show which tag it ends with, `before` a text that it ends with."""
    ending = model.tokenizer.decode(prompt[-_TAG_TOKENS - len(before.encode()) :]).rstrip()
    return ending.removesuffix(before.strip()).rstrip()


def thinking_after(proto: pb.GenerateRequest, prompt: Sequence[int], model: Generator) -> Thinking:
    assert model.tool_prompts is not None
    thought, last = model.tool_prompts.thought, proto.messages[-1]
    text = text_of(last)
    if proto.continue_final_message and last.reasoning and not text:
        if thought is None:
            message = f"{_FIELD} cannot go on from a thought of {model.name}'s: give the message some content"
            raise Refusal(Reason.UNSUPPORTED_BY_MODEL, message, field=_FIELD)
        return Thinking.OPEN
    if thought is None:
        return Thinking.NEVER
    if not (proto.continue_final_message and text.strip()):
        return thought.after(prompt_ending(prompt, model))
    turn = prompt_ending(prompt, model, before=text)
    is_opened = turn.endswith(thought.opening) or text.lstrip().startswith(thought.opening)
    return Thinking.OPEN if is_opened and thought.closing not in text else Thinking.NEVER


def check_answer(proto: pb.GenerateRequest, thinking: Thinking, choice: ToolChoice, model: Generator) -> None:
    """Grammars and readers begin with the new text, so the message must not stop inside what they follow."""
    assert model.tool_prompts is not None
    if not proto.continue_final_message:
        return
    thought, call_format = model.tool_prompts.thought, model.tool_prompts.format
    text = text_of(proto.messages[-1])
    if thinking is Thinking.OPEN:
        if proto.reasoning_effort == "none":
            raise invalid("reasoning_effort", "cannot be none where the message to continue is in a thought")
        return
    prose = text.rpartition(thought.closing)[2] if thought else text
    if proto.json_schema and prose.strip():
        raise invalid("json_schema", f"describes a whole answer, which {_FIELD} has begun: set one of them")
    if choice.callable and any(tag in prose for tag in call_format.tags):
        raise invalid(_FIELD, "cannot go on from a call: use tool_choice to choose the tool")
    if choice.is_required and call_format.ends_with_prose:
        raise invalid(
            "tool_choice", f"cannot be met with {_FIELD}: {model.name} makes no call after its answer"
        )
