"""Words for writing llguidance's dialect of Lark, into which every other kind of grammar is translated."""

import json
from collections.abc import Iterable

ANYTHING = "/(?s:.*)/"


class TranslationError(Exception):
    """A schema or a grammar has a fault, or cannot be enforced. The message is one line."""


def any_of(texts: Iterable[str]) -> str:
    return either(map(literal, texts))


def either(expressions: Iterable[str]) -> str:
    return f"({' | '.join(expressions)})"


def all_of(terminals: Iterable[str]) -> str:
    return f"({' & '.join(f'({terminal})' for terminal in terminals)})"


def text_without(*tags: str) -> str:
    return f"({ANYTHING} & ~({ANYTHING} {any_of(tags)} {ANYTHING}))"


def literal(text: str) -> str:
    """Lark's strings are JSON's, but with no DEL and no surrogate pairs."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def repeated(expression: str, least: int, most: int | None) -> str:
    return '""' if most == 0 else f"({expression}){{{least},{'' if most is None else most}}}"
