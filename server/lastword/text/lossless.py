"""Renders a conversation so that the text of every message reaches the prompt.

Templates are written for the conversations that their model was trained on. Given another, such as one with
two system messages, many drop text without a word and some refuse. So each rendering is checked, and a
conversation that fails is rearranged, a step at a time, towards the plainest kind.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lastword.core.errors import Refusal, invalid, quoted
from lastword.text import picture_marks
from lastword.text.chat_template import ChatTemplate, Message
from lastword.text.marks import secret_mark

Messages = Sequence[Message]

_TAG = secret_mark()
_TAGGED = re.compile(rf"{_TAG}(\d{{7}})")
_BLANK_ANSWER: Message = {"role": "assistant", "content": " "}  # Mistral's templates refuse an empty one
_REASONING_NAMES = ("reasoning", "reasoning_content", "thinking", "thought", "tool_plan")


def render_whole(
    template: ChatTemplate, messages: Messages, variables: Mapping[str, Any], tools_variable: str = ""
) -> str:
    """The tools are checked too, if `tools_variable` says where they are."""
    refusals = []
    for arranged in _arrangements(messages):
        try:
            prompt = _render(template, arranged, variables)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if (lost := _first_lost(template, arranged, variables, tools_variable)) is None:
            return prompt
        refusals.append(
            invalid("messages", f"do not suit the model's chat template, which would leave out {lost}")
        )
    raise refusals[0]


def with_one_call_each(messages: Messages) -> Messages:
    """Each is followed by its result, since results come in the order of the calls."""
    parted: list[Message] = []
    for message, *results in _with_their_results(messages):
        first, *others = message.get("tool_calls") or [None]
        parted.append({**message, "tool_calls": [first]} if others else message)
        for index, call in enumerate(others):
            parted += [
                *results[index : index + 1],
                {"role": "assistant", "content": "", "tool_calls": [call]},
            ]
        parted += results[len(others) :]
    return parted


def result_in_words(content: str, name: str | None) -> str:
    return f"The tool{f' {name}' if name else ''} returned: {content}"


def _render(template: ChatTemplate, messages: Messages, variables: Mapping[str, Any]) -> str:
    """A thought goes under every name that templates have for it."""
    names = [name for name in _REASONING_NAMES if name in template.source]
    named = [
        {**each, **dict.fromkeys(names, each["reasoning"])} if each.get("reasoning") else each
        for each in messages
    ]
    return template.render(named, variables)


def _first_lost(
    template: ChatTemplate, messages: Messages, variables: Mapping[str, Any], tools_variable: str
) -> str | None:
    """Looks for a tag at the end of each text and name, since templates trim and escape the text itself."""
    wanted: list[tuple[str, str]] = []

    def tagged(text: str, what: str) -> str:
        wanted.append((what, picture_marks.as_text(text, str)))
        return f"{text}{_TAG}{len(wanted) - 1:07}"

    def with_name_tagged(entry: Message, what: str) -> Message:
        return {**entry, "function": {**entry["function"], "name": tagged(entry["function"]["name"], what)}}

    def with_tags(message: Message) -> Message:
        changed = dict(message)
        if message["content"].strip():
            changed["content"] = tagged(message["content"], f"{message['role']} message")
        if calls := message.get("tool_calls"):
            changed["tool_calls"] = [with_name_tagged(call, "call of") for call in calls]
        return changed

    messages = [*map(with_tags, messages)]
    if tools_variable:
        tools = [with_name_tagged(tool, "tool") for tool in variables[tools_variable]]
        variables = {**variables, tools_variable: tools}
    try:
        shown = set(map(int, _TAGGED.findall(_render(template, messages, variables))))
    except Refusal:  # the template holds the texts to a form, and so has read them
        return None
    return next(
        (f"the {what} {quoted(text)}" for index, (what, text) in enumerate(wanted) if index not in shown),
        None,
    )


def _arrangements(messages: Messages) -> Iterator[Messages]:
    """Each step keeps those before it. The ones that cost a model the least come first."""
    yield messages
    steps: Sequence[Callable[[Messages], Messages]] = (
        _with_empty_answers_filled,
        _with_one_leading_system,
        _with_stray_results_as_users,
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
        {**message, **_BLANK_ANSWER}
        if _joinable_role(message) == "assistant" and not message["content"]
        else message
        for message in messages
    ]


def _with_one_leading_system(messages: Messages) -> Messages:
    count = _leading_systems(messages)
    return [*_with_neighbours_joined(messages[:count]), *messages[count:]]


def _with_stray_results_as_users(messages: Messages) -> Messages:
    """An agent that trims its history may cut off a call, and keep its result."""
    shown: list[Message] = []
    for first, *rest in _with_their_results(messages):
        count = (first["role"] != "tool") + len(first.get("tool_calls", ()))
        run = [first, *rest]
        shown += run[:count]
        shown += (
            {"role": "user", "content": result_in_words(each["content"], each.get("name"))}
            for each in run[count:]
        )
    return shown


def _with_calls_apart(messages: Messages) -> Messages:
    """Llama 3's template, for one, shows a message's calls in place of its text."""
    parted: list[Message] = []
    for message in messages:
        if message.get("tool_calls") and message["content"].strip():
            words = {key: value for key, value in message.items() if key != "tool_calls"}
            parted += (words, {"role": "assistant", "content": "", "tool_calls": message["tool_calls"]})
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
            texts = {key: [each.get(key) for each in (first, *rest)] for key in ("content", "reasoning")}
            both = {key: "\n\n".join(filter(None, texts[key])) for key in texts if any(texts[key])}
            joined.append({**first, **both})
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


def _with_their_results(messages: Messages) -> Iterator[Messages]:
    """Each message, and the results that follow it."""
    starts = [index for index, message in enumerate(messages) if message["role"] != "tool" or not index]
    return (messages[start:end] for start, end in itertools.pairwise([*starts, len(messages)]))


def _system_as_user(message: Message) -> Message:
    return {**message, "role": "user"} if message["role"] == "system" else message


def _joinable_role(message: Message) -> str | None:
    return None if message["role"] == "tool" or message.get("tool_calls") else str(message["role"])


def _leading_systems(messages: Messages) -> int:
    return sum(1 for _ in itertools.takewhile(lambda message: message["role"] == "system", messages))
