"""Ends a prompt where the text of its last message ends, for the model to go on from there.

As in transformers, a mark is put after that text and the rendering is cut at the mark.
"""

from collections.abc import Sequence

from lastword.core.errors import Reason, Refusal
from lastword.text.chat_template import Message
from lastword.text.marks import secret_mark

_MARK = secret_mark()


def marked(messages: Sequence[Message]) -> list[Message]:
    """A message that has only a thought is still thinking. The space shows whether the template trims."""
    *earlier, last = messages
    key = "reasoning" if last.get("reasoning") and not last["content"] else "content"
    return [*earlier, {**last, key: f"{last[key]}{_MARK} "}]


def cut(prompt: str) -> str:
    before, mark, after = prompt.rpartition(_MARK)
    if not mark:
        message = "continue_final_message cannot be used: this model's chat template leaves that thought out"
        raise Refusal(Reason.UNSUPPORTED_BY_MODEL, message, field="continue_final_message")
    return (before if after.startswith(" ") else before.rstrip()).replace(_MARK, "")
