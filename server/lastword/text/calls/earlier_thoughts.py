"""Gives a model back the thoughts of the turn that it is in, where its template would leave them out.

Most templates read a message's `reasoning` under some name, and decide for themselves. SmolLM3's, for one,
reads none, and prints the text as the model wrote it, with any thought in it.
"""

from collections.abc import Callable, Sequence

from lastword.text.calls.thought import Thought
from lastword.text.chat_template import TRIALS, Message, sealed

_QUESTION, _CALL, _RESULT = TRIALS["tool"]
_PLAN, _WORDS = "probe_plan", "probe_words"
_ANSWER = {"role": "assistant", "content": _WORDS, "reasoning": _PLAN}
_BEFORE_CALLS = [_QUESTION, {**_CALL, **_ANSWER}, _RESULT]
_BEFORE_WORDS = [_QUESTION, _ANSWER]


class EarlierThoughts:
    def __init__(self, thought: Thought | None, trial: Callable[[Sequence[Message]], str]) -> None:
        """`trial` renders messages with no generation prompt, and gives nothing if they are refused."""
        self._thought = thought
        self._before_calls, self._before_words = (
            self._must_be_written(trial, messages) for messages in (_BEFORE_CALLS, _BEFORE_WORDS)
        )

    def written(self, messages: Sequence[Message], given: Sequence[Message]) -> list[Message]:
        """`messages` are the `given` ones, whose calls may since have become text."""
        start = max((index for index, each in enumerate(given) if each["role"] == "user"), default=0)
        return [
            self._as_text(message, has_calls=bool(given[index].get("tool_calls")))
            if index >= start and self._is_left_out(given[index])
            else message
            for index, message in enumerate(messages)
        ]

    def _is_left_out(self, message: Message) -> bool:
        must_be_written = self._before_calls if message.get("tool_calls") else self._before_words
        return must_be_written and bool(message.get("reasoning"))

    def _must_be_written(
        self, trial: Callable[[Sequence[Message]], str], messages: Sequence[Message]
    ) -> bool:
        """Not if the template shows it, nor if it puts an empty thought or the calls before the text."""
        if self._thought is None or not (prompt := trial(messages)) or _PLAN in prompt:
            return False
        before = prompt.partition(_WORDS)[0].rpartition(_QUESTION["content"])[2]
        return not (self._thought.is_mentioned_in(before) or "probe_value" in before)

    def _as_text(self, message: Message, *, has_calls: bool) -> Message:
        """One newline that the model did not write would cost the rest of its answer's place in the cache."""
        thought = self._thought
        assert thought is not None
        is_tight = has_calls and thought.is_tight_before_calls
        newline = "\n" if (thought.gap or thought.channel) and not is_tight else ""
        opening, closing = sealed(thought.opening) + newline, newline + sealed(thought.closing) + thought.gap
        rest = {key: value for key, value in message.items() if key != "reasoning"}
        return rest | {"content": opening + message["reasoning"] + closing + message["content"]}
