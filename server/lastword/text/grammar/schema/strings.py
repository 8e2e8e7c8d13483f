"""Terminals for a schema's strings where they are not JSON's, for which llguidance has its own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lastword.text.grammar.lark import ANYTHING, all_of, any_of, either, literal, repeated
from lastword.text.grammar.schema.scalars import spelt
from lastword.text.grammar.schema.shapes import searching

Rules = Sequence[Mapping[str, Any]]
"""The keywords of each schema that a string must match."""

_CHARACTER = "/(?s:.)/"
_SHORT, _HEAD = 255, 16  # characters
_HEX = "[0-9a-fA-F]"
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d|30)|(0[13578]|1[02])-31)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d+)?(Z|[-+]{_CLOCK})"
_HOURS = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_LABEL = "[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_ATOM = "[-A-Za-z0-9!#$%&'*+=?^_`{|}~]+"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_GROUP = f"{_HEX}{{1,4}}"
_SHORTENED = (f"({_GROUP}:){{{n}}}:({_GROUP}(:{_GROUP}){{0,{6 - n}}})?" for n in range(1, 7))
_IN_URI = f"([-A-Za-z0-9._~!$&'()*+,;=]|%{_HEX}{{2}})"
_IN_PATH = f"({_IN_URI}|[:@])"
_HOST = rf"(({_IN_URI}|:)*@)?{_IN_URI}*(:\d*)?"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(\d+W|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_HOURS})?|{_HOURS})",
    "email": rf"{_ATOM}(\.{_ATOM})*@{_LABEL}(\.{_LABEL})*",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": "|".join([f"({_GROUP}:){{7}}({_GROUP}|:)", f"::({_GROUP}(:{_GROUP}){{0,6}})?", *_SHORTENED]),
    "uri": rf"[A-Za-z][-A-Za-z0-9+.]*:(//{_HOST}|/?{_IN_PATH}+)(/{_IN_PATH}*)*"
    rf"(\?({_IN_PATH}|[/?])*)?(#({_IN_PATH}|[/?])*)?",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
}
_CODE_UNIT = f"([0-9a-cefA-CEF]{_HEX}|[dD][0-7]){_HEX}{{2}}"
_SURROGATES = rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_ESCAPE = rf"""\\([\\'"bfnrt]|x{_HEX}{{2}}|u({_CODE_UNIT}|{_SURROGATES})|U000[1-9a-fA-F]{_HEX}{{4}})"""
_NO_ESCAPE = r"""\\[^\\'"bfnrtxuU]"""
_UNENDED_LINE = r"/((?s:.*)[^\n])?/"


def verbatim(rules: Rules, end: str, also: Sequence[str] = (), *, is_line: bool = False) -> str:
    """A lazy terminal for a string with no escapes, and the first `end`. It `also` matches those.

    llguidance takes time in proportion to a count in order to rule a text out, so a long one stands apart.
    If it `is_line`, a newline may come before `end`, and must if the string's last character is one.
    """
    (least, most), patterns = _lengths(rules), [*map(searching, _patterns(rules))]
    conditions = [*patterns, *also]
    head = max(least, _HEAD) + _HEAD

    newline = r'"\n"?' * is_line

    def checked(text: str) -> str:
        return all_of([text, *conditions, _without(end)])

    def whole(length: int | None) -> str:
        text = checked(repeated(_CHARACTER, least, length))
        return either([rf'{text} "\n"', all_of([text, _UNENDED_LINE])]) if is_line else text

    if not (conditions or least):
        text = f"{repeated(_CHARACTER, 0, most)} {newline}"
    elif most is None or most <= max(_SHORT, head) or patterns:
        text = whole(most)
    else:
        # After a start that does not stop within `end` or a number, laziness does the rest.
        within = either([r"/[0-9][.eE][-+]?|\n/", any_of(end[:length] for length in range(1, len(end)))])
        start = checked(f"{repeated(_CHARACTER, head - _HEAD + 1, head)} & ~({ANYTHING} {within})")
        long = f"{start} {repeated(_CHARACTER, 0, most - head)} {newline}"
        text = either([whole(head), long])
    return f"{text} {literal(end)}"


def _without(tag: str) -> str:
    """As `text_without`, for a tag with one `<`. With no negation in it, no count can slow it down."""
    rest = ""
    for character in map(re.escape, reversed(tag[1:])):
        rest = f"([^<{character}][^<]*{f'|{character}{rest}' * bool(rest)})?"
    return "/" + f"[^<]*(<{rest})*".replace("/", r"\/") + "/"


def in_python(rules: Rules, quote: str) -> str:
    """A pattern would misread an escape, so where there is one the string has none."""
    plain = rf"[^\\{quote}]"
    if patterns := _patterns(rules):
        inside = all_of([repeated(f"/{plain}/", *_lengths(rules)), *map(searching, patterns)])
    else:
        least, most = _lengths(rules)
        inside, half = repeated(f"/{plain}|{_ESCAPE}/", least, most), most and most // 2
        if half is None or least <= half:  # what is no escape is two characters
            inside = either([inside, repeated(f"/{plain}|{_ESCAPE}|{_NO_ESCAPE}/", least, half)])
    return f"{literal(quote)} {inside} {literal(quote)}"


def single_quoted(text: str) -> str:
    escaped = "\\\\".join(part.replace('\\"', '"') for part in spelt(text)[1:-1].split("\\\\"))
    return "'" + escaped.replace("'", "\\'") + "'"


def _lengths(rules: Rules) -> tuple[int, int | None]:
    least = max((each.get("minLength", 0) for each in rules), default=0)
    most = min((each["maxLength"] for each in rules if "maxLength" in each), default=None)
    return least, most


def _patterns(rules: Rules) -> list[str]:
    formats = (f"^({_FORMATS[each['format']]})$" for each in rules if "format" in each)
    return [*formats, *(each["pattern"] for each in rules if "pattern" in each)]
