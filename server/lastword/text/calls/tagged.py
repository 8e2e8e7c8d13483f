"""What most formats share: an answer is perhaps a thought, then prose, and then a tag and calls."""

import dataclasses
import functools
import re
from abc import abstractmethod
from collections.abc import Sequence

from lastword.core.endings import StopReason
from lastword.core.markup import Kind
from lastword.core.thoughts import NO_THOUGHTS, Thoughts, thought_marks
from lastword.text.calls.arguments import Arguments
from lastword.text.calls.format import CallFormat, Expected, Tools
from lastword.text.calls.thought import Thinking
from lastword.text.grammar.constraint import Form
from lastword.text.grammar.grammars import Grammar, from_lark
from lastword.text.grammar.lark import ANYTHING, any_of, text_without
from lastword.text.markup import LEAD, Reader, Scanner, Steps

_PAST_LEAD = r"\A(?s:.{64})"  # further than any lead and opening tag


class Tagged(CallFormat):
    openers: tuple[str, ...]
    """What opens a call in the middle of prose."""
    interrupts_thoughts = False
    """Whether these models open a call without closing their thought. If not, such a call is only thought."""
    decided_by: re.Pattern[bytes] | None = None
    """Where a call has no tag, what makes one of an answer that could also match a schema."""

    @abstractmethod
    def calls(self, tools: Tools, before: str, *, several: bool) -> Grammar:
        """`before` is a terminal for what may precede the first call, or empty."""

    @abstractmethod
    def read_calls(self, text: Scanner, arguments: Arguments) -> Steps[None]:
        """From the first opener on. A grammar sees to it that only tags and calls follow."""

    def starts(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        """How an answer that is a call begins. The tools' `names` help to tell it from an answer in JSON."""
        return self.openers

    def prose(self) -> str:
        """A terminal for any text with no call in it."""
        return text_without(*self.openers)

    def opening(self, before: str) -> str:
        """The rule for all up to the end of the first opener."""
        return f"opening[lazy]: {before} {any_of(self.openers)}"

    def forms(self, expected: Expected) -> list[Form]:
        forms, thought, thinking = self._answers(expected), expected.thought, expected.thinking
        if thinking is Thinking.NEVER:
            return forms
        interruptions = self._interruptions(expected)
        thoughtful = [thought.before(form, thinking, interruptions) for form in forms]
        if interruptions:
            thoughtful.append(self._calls_after(thought.unclosed(thinking), expected))
        if thinking is Thinking.OPEN:
            return thoughtful
        if all(form.outcome is StopReason.TOOL_CALLS or form.json_after is not None for form in forms):
            # A model that begins with white space must not find a thought its only way on.
            forms = list(map(_after_lead, forms))
        return [*thoughtful, *map(thought.absent_from, forms)]

    def reader(self, expected: Expected) -> Reader:
        return functools.partial(self._read, expected, Arguments(self.notation, expected.tools))

    def thoughts(self, expected: Expected) -> Thoughts:
        thought, thinking = expected.thought, expected.thinking
        opening, recurs = re.escape(thought.opening), thought.recurs and not expected.constraint
        if thinking is Thinking.NEVER and not recurs:
            return NO_THOUGHTS
        interruptions = (f"(?={re.escape(opener)})" for opener in self._interruptions(expected))
        marks = thought_marks(
            opening=opening if recurs else rf"\A{LEAD}{opening}",
            too_late="|".join(map(re.escape, self.openers * bool(expected.tools))) if recurs else _PAST_LEAD,
            closing="|".join([re.escape(thought.closing), *interruptions]),
            recurs=recurs,
        )
        return Thoughts(marks, is_open=thinking is Thinking.OPEN)

    def _answers(self, expected: Expected) -> list[Form]:
        forms = [self._calls_after(ANYTHING * expected.allows_prose, expected)] if expected.tools else []
        if expected.constraint and not expected.requires_call:
            forms.append(expected.constraint)
        if expected.shows_tools and expected.allows_prose:
            forms.append(Form(from_lark("start: PROSE", f"PROSE: {self.prose()}"), None))
        return forms

    def _calls_after(self, before: str, expected: Expected) -> Form:
        grammar = self.calls(expected.tools, before, several=expected.allows_several)
        json_after = None if self.notation else ("|".join(map(re.escape, self.openers)),)
        return Form(grammar, StopReason.TOOL_CALLS, json_after, decided_by=self.decided_by)

    def _interruptions(self, expected: Expected) -> tuple[str, ...]:
        return self.openers if self.interrupts_thoughts and expected.tools else ()

    def _read(self, expected: Expected, arguments: Arguments, text: Scanner) -> Steps[None]:
        thought, thinking = expected.thought, expected.thinking
        markup: Sequence[str] = ()
        if thinking is not Thinking.NEVER and (
            yield from thought.read(text, thinking, self._interruptions(expected))
        ):
            yield from text.skip(Kind.MARKUP, *([thought.gap] if expected.constraint else ["\n\n", "\n"]))
            markup = thought.around_answer
        if expected.tools and (yield from self._read_up_to_calls(expected, text, markup)):
            yield from self.read_calls(text, arguments)
            yield from text.rest(Kind.MARKUP)
        if not expected.constraint:  # whose strings may spell tags
            yield from thought.read_prose(text, (), markup)
        yield from text.rest(Kind.PROSE)

    def _read_up_to_calls(self, expected: Expected, text: Scanner, markup: Sequence[str]) -> Steps[bool]:
        """Gives False as soon as no call can come."""
        starts = self.starts([*expected.tools] if expected.constraint else ())
        if (yield from text.ahead(Kind.PROSE, *starts, after_lead=True)):
            return True
        if expected.constraint or not self.openers:
            return False
        yield from expected.thought.read_prose(text, self.openers, markup)
        return True


def _after_lead(form: Form) -> Form:
    grammar = from_lark(f"start: /{LEAD}/ @after_lead", after_lead=form.grammar)
    return dataclasses.replace(form, grammar=grammar)
