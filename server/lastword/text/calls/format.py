"""What a format is: how a family of models marks its calls and its thoughts, as grammars and as a reader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lastword.core.thoughts import Thoughts
from lastword.text.calls.shown_schema import Keywords, spelt_out
from lastword.text.calls.thought import THINK, Thinking, Thought
from lastword.text.chat_template import Message
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.grammars import Grammar, from_lark, from_schema
from lastword.text.grammar.schema.notation import Notation
from lastword.text.markup import Reader

Tools = Mapping[str, Mapping[str, Any]]
"""The schema of each tool's arguments, by its name."""


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What a request lets its answer hold."""

    thought: Thought
    thinking: Thinking
    may_think: bool
    """What the caller wishes. `thinking` is what the prompt leaves open."""
    constraint: Form | None
    shows_tools: bool
    tools: Tools
    """Those that may be called."""
    requires_call: bool
    allows_several: bool

    @property
    def marks_thoughts(self) -> bool:
        return self.thinking is not Thinking.NEVER or self.thought.recurs

    @property
    def allows_prose(self) -> bool:
        return not (self.requires_call or self.constraint)


class CallFormat(ABC):
    tags: tuple[str, ...]
    """Those that may be control tokens. Grammars and readers take them for the text that they spell."""
    end_tags: tuple[str, ...] = ()
    """Control tokens that end an answer, even if the model's files do not list them."""
    thought = THINK
    notation: Notation | None = None
    """That of the arguments, unless they are JSON."""
    tools_variable = "tools"
    ends_with_prose = False
    """Whether the words for the user are a part of their own, which nothing can follow."""

    @abstractmethod
    def is_used_in(self, trial_prompt: str) -> bool:
        """Whether a template is for this format. It was shown the call `probe(key="probe_value")`."""

    @abstractmethod
    def forms(self, expected: Expected) -> list[Form]:
        """Those that the answer may have. None at all, if it is free."""

    @abstractmethod
    def reader(self, expected: Expected) -> Reader:
        """For an answer that keeps to `forms`, which must have compiled."""

    @abstractmethod
    def thoughts(self, expected: Expected) -> Thoughts:
        """They open and close where the reader's do."""

    def closings(self, expected: Expected) -> Sequence[str]:
        """The ways to end a thought at any character, and go on to the answer."""
        return (expected.thought.cut_short,)

    def sought_tags(self, expected: Expected) -> Sequence[str]:
        """Those that the reader looks for in a free answer."""
        thought = expected.thought
        return (thought.opening, thought.closing) if expected.marks_thoughts else ()

    def shown(self, schema: Keywords) -> Keywords:
        """A tool's parameters for a template that prints only some keywords. The grammar has the original."""
        return spelt_out(schema)

    def history(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The conversation as this format's templates need it."""
        return messages

    def written(self, calls: Sequence[Mapping[str, Any]]) -> list[str]:
        """Earlier calls, if some of its templates leave them out. Each tag is a string of its own."""
        return []

    def with_generation_prompt(self, prompt: str) -> str:
        """For templates that sometimes forget it."""
        return prompt

    def with_tools(self, tools: Tools, head: Callable[[str], str], *rules: str) -> Grammar:
        """Adds the rule `tool`: the `head` for some tool's name, and then its arguments.

        Each schema is a grammar of its own, so that its `$ref`s have the root that its author meant.
        """
        choices = (f"{head(name)} @tool_{index}" for index, name in enumerate(tools))
        parts = {
            f"tool_{index}": from_schema(each, self.notation) for index, each in enumerate(tools.values())
        }
        return from_lark(*rules, f"tool: {' | '.join(choices)}", **parts)
