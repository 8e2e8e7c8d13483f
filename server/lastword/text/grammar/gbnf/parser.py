"""Reads GBNF, the notation that llama.cpp describes in its grammars/README.md.

Whatever llama.cpp reads means the same here. A little more is read, where it can mean only one thing: a rule
may go on over any lines, a name may hold `_`, and any punctuation may be escaped.
"""

import functools
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from lastword.core.errors import quoted
from lastword.text.grammar.lark import TranslationError

ROOT = "root"
RULE = re.compile(r"(?:^|(?<=\r))[ \t]*[\w-]+[ \t]*::=", re.MULTILINE | re.ASCII)
NAMED_TOKEN = re.compile(r"<[^<>\n]*>")

_SPACE = re.compile(r"(?:[ \t\r\n]|#[^\r\n]*)*+")
_HEAD = r"([\w-]+)[ \t]*::="
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\?."
_CONTROLS = {"t": "\t", "r": "\r", "n": "\n"}
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_SURROGATES = (0xD800, 0xDFFF)

Ranges = tuple[tuple[int, int], ...]
"""Each has its first and its last."""


@dataclass(frozen=True)
class Character:
    ranges: Ranges


@dataclass(frozen=True)
class Token:
    ranges: Ranges
    is_negated: bool


@dataclass(frozen=True)
class Reference:
    name: str


@dataclass(frozen=True)
class Series:
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class Choice:
    options: tuple["Expression", ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    item: "Expression"
    least: int
    most: int | None


Expression = Character | Token | Reference | Series | Choice | Repeat
Rules = Mapping[str, Expression]


def read_rules(text: str, token_ids: Mapping[str, int]) -> Rules:
    """`token_ids` has the tokens that the text may name, such as `<think>`."""
    return _Reader(text, token_ids).rules()


class _Reader:
    def __init__(self, text: str, token_ids: Mapping[str, int]) -> None:
        self._text = text
        self._token_ids = token_ids
        self._at = 0
        self._uses: dict[str, int] = {}
        self._literal = functools.cache(lambda spelling: self._character([(self._code(spelling),) * 2]))

    def rules(self) -> Rules:
        rules = {}
        while not self._take(r"\Z"):
            name = self._need(_HEAD, "a rule such as `name ::= ...`")[1]
            rules[name] = self._choice()
        for name, at in self._uses.items():
            if name not in rules:
                self._at = at
                raise self._fault(f"there is no rule {quoted(name)}")
        if ROOT not in rules:
            raise TranslationError(f"GBNF needs a rule named {ROOT}")
        return rules

    def _choice(self) -> Expression:
        options = [self._series()]
        while self._take(r"\|"):
            options.append(self._series())
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def _series(self) -> Expression:
        items = []
        while not self._take(rf"(?=[|)]|{_HEAD}|\Z)"):
            items.append(self._repeated(self._item()))
        return items[0] if len(items) == 1 else Series(tuple(items))

    def _item(self) -> Expression:
        if match := self._take(r'"((?:\\.|[^"\\])*+)"'):
            items = tuple(map(self._literal, re.findall(_CHARACTER, match[1], re.DOTALL)))
            return items[0] if len(items) == 1 else Series(items)
        if match := self._take(r"\[(\^?)((?:\\.|[^\]\\])*+)\]"):
            pairs = re.findall(f"({_CHARACTER})(?:-({_CHARACTER}))?", match[2], re.DOTALL)
            ranges = [(self._code(first), self._code(last or first)) for first, last in pairs]
            return self._character(_all_but(ranges) if match[1] else ranges)
        if self._take(r"\."):
            return self._character(_all_but([]))
        if match := self._take(r"(!?)(<[^>]*>)"):
            return Token(self._token_ranges(match[2]), is_negated=bool(match[1]))
        if self._take(r"\("):
            inner = self._choice()
            self._need(r"\)", "`)`")
            return inner
        name = self._need(r"[\w-]+", 'a name, `(`, or a whole "string" or [class]')[0]
        self._uses.setdefault(name, self._at)
        return Reference(name)

    def _repeated(self, item: Expression) -> Expression:
        while match := self._take(r"[*+?{]"):
            item = Repeat(item, *(_REPEATS.get(match[0]) or self._counts()))
        return item

    def _counts(self) -> tuple[int, int | None]:
        least = int(self._need(r"\d{1,9}", "a count")[0])
        most: int | None = least
        if self._take(","):
            most = int(match[0]) if (match := self._take(r"\d{1,9}")) else None
        self._need(r"\}", "`}`")
        if most is not None and most < least:
            raise self._fault(f"{{{least},{most}}} has its larger count first")
        return least, most

    def _code(self, spelling: str) -> int:
        if len(spelling) > 2:
            return int(spelling[2:], 16)
        if len(spelling) == 1 or not spelling[1].isalnum():
            return ord(spelling[-1])
        if spelling[1] not in _CONTROLS:
            raise self._fault(rf"{spelling} is no escape: GBNF has \n, \r, \t, \xXX, \uXXXX and \UXXXXXXXX")
        return ord(_CONTROLS[spelling[1]])

    def _character(self, ranges: list[tuple[int, int]]) -> Character:
        if not (sound := _all_but([*_all_but(ranges), _SURROGATES])):
            raise self._fault("a class or an escape matches no character")
        return Character(tuple(sound))

    def _token_ranges(self, spelling: str) -> Ranges:
        if re.fullmatch(r"<\[\d{1,9}(-\d{1,9})?(,\d{1,9}(-\d{1,9})?)*\]>", spelling):
            pairs = re.findall(r"(\d+)(?:-(\d+))?", spelling)
            return tuple((int(first), int(last or first)) for first, last in pairs)
        if (token_id := self._token_ids.get(spelling)) is None:
            raise self._fault(f"the model has no token {quoted(spelling)}")
        return ((token_id, token_id),)

    def _take(self, pattern: str) -> re.Match[str] | None:
        space = _SPACE.match(self._text, self._at)
        assert space
        if match := re.compile(pattern, re.DOTALL | re.ASCII).match(self._text, space.end()):
            self._at = match.end()
        return match

    def _need(self, pattern: str, what: str) -> re.Match[str]:
        if match := self._take(pattern):
            return match
        rest = self._take(r"[^\r\n]+")
        raise self._fault(f"expected {what} at {quoted(rest[0]) if rest else 'the end'}")

    def _fault(self, complaint: str) -> TranslationError:
        line = self._text.count("\n", 0, self._at) + 1
        return TranslationError(f"line {line}: {complaint}")


def _all_but(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The other code points, in order."""
    gaps, start = [], 0
    for first, last in sorted(ranges):
        if first <= min(last, sys.maxunicode):
            gaps.append((start, first - 1))
            start = max(start, last + 1)
    return [(first, last) for first, last in [*gaps, (start, sys.maxunicode)] if first <= last]
