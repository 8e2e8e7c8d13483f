"""A thought between two tags, which most models write only at the start of an answer."""

import dataclasses
import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lastword.core.markup import Kind
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.grammars import from_lark
from lastword.text.grammar.lark import literal, text_without
from lastword.text.markup import LEAD, Scanner, Steps, with_newlines


class Thinking(enum.Enum):
    NEVER = enum.auto()
    OPTIONAL = enum.auto()
    OPEN = enum.auto()
    """The prompt has begun a thought."""


@dataclass(frozen=True)
class Thought:
    tag: str
    closing: str
    gap: str = ""
    """The newlines after it. A grammar forces them, so that none could be either markup or the answer's."""
    channel: str = ""
    """A word that follows `tag`."""
    is_tight_before_calls: bool = False
    """Whether these models then put no newlines between it and its tags."""
    recurs: bool = False
    """Whether these models also think amid their prose, and leave stray tags there."""
    around_answer: tuple[str, ...] = ()
    """Tags that enclose the prose after one."""

    @property
    def opening(self) -> str:
        return self.tag + self.channel

    @property
    def cut_short(self) -> str:
        """What ends one that the model has not ended."""
        return self.gap[:1] + self.closing + self.gap

    def is_mentioned_in(self, template_source: str) -> bool:
        return self.opening in template_source or self.closing in template_source

    def after(self, prompt_ending: str) -> Thinking:
        """A template may open a thought for the model, or close an empty one to keep it from thinking."""
        if prompt_ending.endswith(self.opening):
            return Thinking.OPEN
        return Thinking.NEVER if prompt_ending.endswith(self.closing) else Thinking.OPTIONAL

    def unclosed(self, thinking: Thinking, *without: str) -> str:
        """A terminal for all of a thought but its closing tag."""
        opening = "" if thinking is Thinking.OPEN else f"/{LEAD}/ {literal(self.opening)}"
        return f"{opening} {text_without(self.closing, *without)}"

    def before(self, form: Form, thinking: Thinking, interruptions: Sequence[str]) -> Form:
        grammar = from_lark(
            f"start: thought {literal(self.gap)} @after_thought",
            f"thought[lazy]: {self.unclosed(thinking, *interruptions)} {literal(self.closing)}",
            after_thought=form.grammar,
        )
        json_after = None if form.json_after is None else (re.escape(self.closing), *form.json_after)
        past_thought = re.escape(self.closing).encode() + b"(?s:.*)"
        decided_by = form.decided_by and re.compile(past_thought + form.decided_by.pattern)
        return Form(grammar, form.outcome, json_after, decided_by=decided_by)

    def absent_from(self, form: Form) -> Form:
        return dataclasses.replace(form, unless=re.compile((LEAD + re.escape(self.opening)).encode()))

    def read(self, text: Scanner, thinking: Thinking, interruptions: Sequence[str]) -> Steps[bool]:
        """Gives whether there was one, and it was closed."""
        if thinking is Thinking.OPTIONAL:
            if not (opening := (yield from text.ahead(Kind.PROSE, self.opening, after_lead=True))):
                return False
            text.give(Kind.MARKUP, len(opening))
            yield from text.skip(Kind.MARKUP, "\n")
        yield from text.until(Kind.REASONING, *with_newlines(self.closing, *interruptions))
        return bool((yield from text.skip(Kind.MARKUP, *with_newlines(self.closing))))

    def read_prose(self, text: Scanner, openers: Sequence[str], markup: Sequence[str]) -> Steps[None]:
        """Up to a call, with any thoughts that recur. Never returns if there are no `openers`."""
        tags = [*markup, *(self.opening, self.tag, self.closing) * self.recurs]
        if not (tags or openers):
            yield from text.rest(Kind.PROSE)
        while True:
            yield from text.until(Kind.PROSE, *with_newlines(*openers), *tags)
            if not (tag := (yield from text.skip(Kind.MARKUP, *tags))):
                return
            if tag == self.opening:
                yield from text.skip(Kind.MARKUP, "\n")
                yield from self.read(text, Thinking.OPEN, openers)


THINK = Thought("<think>", "</think>", gap="\n\n")
"""As most models write it."""
