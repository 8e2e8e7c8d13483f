"""Renders a conversation so that the text of every message reaches the prompt.

Templates are written for the conversations that their model was trained on. Given another, such as one with
two system messages, many drop text without a word and some refuse. So each rendering is checked, and a
conversation that fails is rearranged, a step at a time, towards the plainest kind.
"""

import itertools
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lastword.core.errors import Refusal, invalid, quoted
from lastword.text.chat_template import ChatTemplate, Message

Messages = Sequence[Message]

# Digits pass through any filter unchanged, and callers cannot guess these.
_TAG = str(10**19 + secrets.randbelow(10**19))
_TAGGED = re.compile(rf"{_TAG}(\d{{7}})")
_BLANK_ANSWER: Message = {"role": "assistant", "content": " "}  # Mistral's templates refuse an empty one


def render_whole(template: ChatTemplate, messages: Messages, variables: Mapping[str, Any]) -> str:
    refusals = []
    for arranged in _arrangements(messages):
        try:
            prompt = template.render(arranged, variables)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if (lost := _first_lost(template, arranged, variables)) is None:
            return prompt
        complaint = f"would leave out the {lost['role']} message {quoted(lost['content'])}"
        refusals.append(invalid("messages", f"do not suit the model's chat template, which {complaint}"))
    raise refusals[0]


def _first_lost(template: ChatTemplate, messages: Messages, variables: Mapping[str, Any]) -> Message | None:
    """Looks for a tag at the end of each text, since templates trim and escape the text itself."""
    texts = {index for index, message in enumerate(messages) if message["content"].strip()}
    tagged = [
        {**message, "content": f"{message['content']}{_TAG}{index:07}"} if index in texts else message
        for index, message in enumerate(messages)
    ]
    try:
        shown = set(map(int, _TAGGED.findall(template.render(tagged, variables))))
    except Refusal:  # the template holds the texts to a form, and so has read them
        return None
    return messages[min(texts - shown)] if texts - shown else None


def _arrangements(messages: Messages) -> Iterator[Messages]:
    """Each step keeps those before it. The ones that cost a model the least come first."""
    yield messages
    steps: Sequence[Callable[[Messages], Messages]] = (
        _with_empty_answers_filled,
        _with_one_leading_system,
        _with_calls_apart,
        _with_later_systems_as_users,
        _with_neighbours_joined,
        _with_a_user_first,
        _with_turns_alternating,
        _without_system,
    )
    for step in steps:
        if (rearranged := step(messages)) != messages:
            yield (messages := rearranged)


def _with_empty_answers_filled(messages: Messages) -> Messages:
    return [
        _BLANK_ANSWER if _joinable_role(message) == "assistant" and not message["content"] else message
        for message in messages
    ]


def _with_one_leading_system(messages: Messages) -> Messages:
    count = _leading_systems(messages)
    return [*_with_neighbours_joined(messages[:count]), *messages[count:]]


def _with_calls_apart(messages: Messages) -> Messages:
    """Llama 3's template, for one, shows a message's calls in place of its text."""
    parted: list[Message] = []
    for message in messages:
        if message.get("tool_calls") and message["content"].strip():
            parted += ({"role": message["role"], "content": message["content"]}, {**message, "content": ""})
        else:
            parted.append(message)
    return parted


def _with_later_systems_as_users(messages: Messages) -> Messages:
    count = _leading_systems(messages)
    return [*messages[:count], *map(_system_as_user, messages[count:])]


def _with_neighbours_joined(messages: Messages) -> Messages:
    joined: list[Message] = []
    for role, run in itertools.groupby(messages, _joinable_role):
        first, *rest = run
        if role and rest:
            texts = (message["content"] for message in (first, *rest))
            joined.append({**first, "content": "\n\n".join(filter(None, texts))})
        else:
            joined += (first, *rest)
    return joined


def _with_a_user_first(messages: Messages) -> Messages:
    """Chats often open with the assistant's greeting."""
    count = _leading_systems(messages)
    if count < len(messages) and messages[count]["role"] == "user":
        return messages
    return [*messages[:count], {"role": "user", "content": ""}, *messages[count:]]


def _with_turns_alternating(messages: Messages) -> Messages:
    """Mistral's templates count no call or result, and want the other roles to alternate around them."""
    filled: list[Message] = []
    last = None  # the index of the last message that counts
    for message in messages:
        if (role := _joinable_role(message)) in ("user", "assistant"):
            if last is not None and filled[last]["role"] == role == "assistant":
                filled.insert(last + 1, {"role": "user", "content": ""})
            elif last is not None and filled[last]["role"] == role:
                filled.append(_BLANK_ANSWER)
            last = len(filled)
        filled.append(message)
    return filled


def _without_system(messages: Messages) -> Messages:
    return _with_neighbours_joined([_system_as_user(message) for message in messages])


def _system_as_user(message: Message) -> Message:
    return {**message, "role": "user"} if message["role"] == "system" else message


def _joinable_role(message: Message) -> str | None:
    return None if message["role"] == "tool" or message.get("tool_calls") else str(message["role"])


def _leading_systems(messages: Messages) -> int:
    return sum(1 for _ in itertools.takewhile(lambda message: message["role"] == "system", messages))
