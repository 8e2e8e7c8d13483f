"""GBNF, from its text to masks that are followed."""

import contextlib
import random

from lastword.core.constraint import ConstraintError
from lastword.core.errors import Refusal
from tests.fuzz.byte_model import byte_model, written
from tests.support.answers import request_of
from tests.support.chats import SMOLLM

WORDS = [
    *[
        *'\n\r |()[]^-*+?.!#"\\{},<>é🦉\0',
        "root",
        " x ",
        "\nx ::= ",
        '""',
        "[^a]",
        "[]",
        "{0}",
        "{2,}",
        "{9,1}",
    ],
    *["{99999999999}", "{1000}", "\\x", "\\u", "\\ud800", "\\U0010FFFF", "\\U00110000", "<[7]>", "<|eos|>"],
]


def seeds():
    yield 'root ::= " " word "s."\nword ::= [a-z]+ # a comment'
    yield 'root ::= "(" root ")" | item ("," item){0,3}\nitem ::= [^,()\\n]? "\\u0410\\x41" .'
    yield 'root ::= <[60]> !<[70]>* <[70]> | <|eos|> | ( "a" | ) [\\]a\\-c\\U0001F989]{2}'
    yield 'root ::= "\\"" ([^"\\\\] | "\\\\" ["n])* "\\"" ws\nws ::= | [ \\t] ws'


def check(text):
    try:
        request = request_of(byte_model(SMOLLM), grammar=text if "::=" in text else f"root ::= {text}")
    except Refusal:
        return
    with contextlib.suppress(ConstraintError):  # a grammar may have a dead end, or be too ambiguous
        written(request, "", random.Random(text))
