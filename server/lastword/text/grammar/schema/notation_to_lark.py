"""Translates a tool's schema into Lark, for arguments in a notation other than JSON.

`unique_keys` follows only JSON, so here a bit of a rule's parameter remembers each listed key that has come.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lastword.core.errors import quoted
from lastword.text.grammar.lark import TranslationError, any_of, either, literal, text_without
from lastword.text.grammar.schema import strings
from lastword.text.grammar.schema.notation import (
    PYTHON_WORDS,
    Notation,
    Types,
    opens_container,
    read_as_strings,
    reads_as_scalar,
    types_in,
)
from lastword.text.grammar.schema.parser import Scalar
from lastword.text.grammar.schema.scalars import Scalars, spellings, spelt
from lastword.text.grammar.schema.shapes import Demand, Shape, Shapes
from lastword.text.grammar.schema.to_lark import Keys, Writer, early_keys

_KEY_BITS = 56
_OTHERS, _MOST_OTHERS = f"[{_KEY_BITS}:64]", 255  # the bits that count the keys that are not required
_BARE_KEY = r"""[^ \t\r\n"'<>()\[\]{},:=][^\r\n<>()\[\]{},:=]*"""
_COLON = "/: ?/"


class _Layout(NamedTuple):
    """Of an object, in Lark."""

    opening: str
    comma: str
    closing: str
    key: Callable[[str], str]
    """Gives the terminal for a name, with all that goes around it."""
    unlisted: Sequence[tuple[str, str, str]]
    """For each way to write other keys: what comes before, the names that it suits, and what comes after."""
    value: Callable[[str | None, Demand], str]


class NotationWriter(Writer):
    def __init__(self, name: str, shapes: Shapes, notation: Notation) -> None:
        super().__init__(name, Keys(), shapes)
        self._notation = notation

    def _start(self, root: Demand) -> str:
        notation, layout = self._notation, self._inner_layout()
        if not notation.quote:
            before, after = literal(notation.before_key), literal(notation.after_key)
            layout = _Layout(
                literal(notation.opening),
                "COMMA",
                literal(notation.closing),
                self._argument_key,
                [(before, f"/{_BARE_KEY}/", after)],
                layout.value,
            )
        if notation.is_untyped:
            types = types_in(root, self._shapes)
            layout = layout._replace(comma="", value=lambda key, value: self._untyped(value, types.of(key)))
        objects = filter(self._shapes.has_object, self._shapes.of(root))
        return either(option for shape in objects for option in self._laid_out(shape, layout))

    def _argument_key(self, name: str) -> str:
        notation = self._notation
        if not name or name[0] in " \"')" or notation.after_key in name:
            raise TranslationError(f"this model's calls cannot have an argument named {quoted(name)}")
        return literal(notation.before_key + name + notation.after_key)

    def _inner_layout(self) -> _Layout:
        quote = self._notation.quote

        def key(name: str) -> str:
            bare = [name] if quote and re.fullmatch(_BARE_KEY, name) else []
            return f"{_some([*map(literal, bare or self._spellings(name))])} {_COLON}"

        if quote:
            unlisted = [("", f"/{_BARE_KEY}/", _COLON), (literal(quote), text_without(quote), "")]
        else:
            unlisted = [(literal(each), rf"/[^\\{each}\n]*/", "") for each in self._notation.quotes]
        closed = [(before, names, f"{before} {_COLON}") for before, names, _ in unlisted]
        return _Layout('"{"', "COMMA", '"}"', key, closed, lambda _, value: self._value(value))

    def _scalar_options(self, scalars: Scalars) -> Iterator[str]:
        constants = [spelling for value in scalars.values for spelling in self._spellings(value)]
        yield from map(self._terminal, [any_of(constants)] * bool(constants) + [*scalars.numbers])
        for schema in scalars.schemas:
            yield from self._strings(schema) if schema["type"] == "string" else [self._part(schema)]

    def _spellings(self, value: Scalar) -> list[str]:
        if not isinstance(value, str):
            return spellings(value) + [word for word, same in PYTHON_WORDS.items() if same == spelt(value)]
        if quote := self._notation.quote:
            return [] if quote in value else [quote + value + quote]
        return [spelt(value), strings.single_quoted(value)]

    def _strings(self, schema: dict[str, Any]) -> list[str]:
        rules = schema["allOf"]
        if quote := self._notation.quote:
            return [f"{literal(quote)} {rest}" for rest in self._lazy(strings.verbatim(rules, quote))]
        terminals = (strings.in_python(rules, quote) for quote in self._notation.quotes)
        # A string may be JSON's too, in which a pattern can ask for what needs an escape.
        as_json = [self._part(schema)] if rules else []
        return [*map(self._terminal, filter(self._shapes.has_text, terminals)), *as_json]

    def _lazy(self, terminal: str) -> list[str]:
        """A rule that ends at the terminal's first match, if it has any."""
        if not self._shapes.has_text(terminal):
            return []
        self._lines.append(f"{(rule := f'lazy_{len(self._lines)}')}[lazy]: {terminal}")
        return [rule]

    def _untyped(self, demand: Demand, types: Types) -> str:
        """Each terminal has the closing tag in it, or the lexer would take the tag for more of a string."""
        end, options = self._notation.after_value, list[str]()
        ending = any_of([end, "\n" + end])
        for shape in self._shapes.of(demand):
            scalars = self._shapes.scalars(shape)
            words = [word for value in scalars.values for word in self._bare_spellings(value, types)]
            lines = [word + "\n" for word in words] + [word for word in words if not word.endswith("\n")]
            options += [self._terminal(f"{any_of(lines)} {literal(end)}")] if lines else []
            options += [self._terminal(f"({terminal}) {ending}") for terminal in scalars.numbers]
            for schema in scalars.schemas:
                if schema["type"] == "string":
                    also = read_as_strings(types)
                    options += self._lazy(strings.verbatim(schema["allOf"], end, also, is_line=True))
                else:
                    options.append(f"{self._part(schema)} {ending}")
            options += [f"{container} {ending}" for container in self._containers(shape)]
        return _some(options)

    def _bare_spellings(self, value: Scalar, types: Types) -> list[str]:
        if not isinstance(value, str):
            return self._spellings(value)
        is_mistakable = reads_as_scalar(value, types) or opens_container(value, types)
        return [] if is_mistakable or self._notation.after_value in value else [value]

    def _choice(self, options: Sequence[str]) -> str:
        return _some(options)

    def _objects(self, shape: Shape) -> Iterator[str]:
        return self._laid_out(shape, self._inner_layout())

    def _laid_out(self, shape: Shape, layout: _Layout) -> Iterator[str]:
        required, optional = shape.required, self._shapes.optional(shape)
        listed = [
            f"{self._terminal(layout.key(name))} {layout.value(name, self._shapes.value_of(shape, name))}"
            for name in (*required, *optional)
        ]
        unlisted = [
            f"{self._terminal(f'{before} {name} {after}')} {layout.value(None, value)}"
            for before, names, after in layout.unlisted
            for name, value in self._shapes.unlisted_names(shape, names)
        ]
        may_repeat = bool(unlisted or listed[_KEY_BITS:])
        least, most = (max(count - len(required), 0) for count in shape.size)
        most = min(most, math.inf if may_repeat else len(optional))
        if len(required) > _KEY_BITS or least > (min(most, 1) if may_repeat else most):
            raise TranslationError("this model's calls cannot be held to so many keys of one object")
        if not (required or least):
            yield f"{layout.opening} {layout.closing}"
        if not (required or most):
            return
        member, counted, rest = (f"{part}_{len(self._lines)}" for part in ("member", "counted", "rest"))
        has_required, has_room = _has_first(len(required)), _has_fewer_others(most)
        is_time = f"or({has_required}, {_has_fewer_others(early_keys(shape))})"
        members = [
            *(
                f"{each} {rest}::set_bit({bit}) %if bit_clear({bit})"
                for bit, each in enumerate(listed[: len(required)])
            ),
            *(
                f"{listed[bit]} {counted}::set_bit({bit}) %if and(bit_clear({bit}), {has_room})"
                for bit in range(len(required), min(len(listed), _KEY_BITS))
            ),
            *(f"{each} {counted}::_ %if {has_room}" for each in listed[_KEY_BITS:]),
            *(f"{each} {counted}::_ %if and({has_room}, {is_time})" for each in unlisted),
        ]
        self._lines += [
            f"{member}::_: {' | '.join(members)}",
            # This always holds. With no condition llguidance inlines the rule, and loses the count.
            f"{counted}::_: {rest}::incr({_OTHERS}) %if ge({_OTHERS}, 0)",
            f"{rest}::_: {layout.closing} %if and({has_required}, ge({_OTHERS}, {least}))"
            f" | {layout.comma} {member}::_ %if or(not({has_required}), {has_room})",
        ]
        yield f"{layout.opening} {member}::0"


def _some(options: Sequence[str]) -> str:
    if not options:
        raise TranslationError("it asks for a string that this model's calls cannot hold")
    return either(dict.fromkeys(options))


def _has_first(count: int) -> str:
    return f"is_ones([0:{count}])" if count else "true"


def _has_fewer_others(count: float) -> str:
    return "true" if count == math.inf else f"lt({_OTHERS}, {min(int(count), _MOST_OTHERS)})"
