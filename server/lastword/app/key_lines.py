"""Reads keys as people write them down: `KEY` or `NAME KEY`.

A heading such as `API keys` has that shape too, and so has a line whose columns are swapped. What tells a key
from those is that it is random. No complaint shows a line, since any word of it may be a secret.
"""

import re
from collections.abc import Sequence

from lastword.service.keys import Key, digest_of

_COMMENT = re.compile(r"#|;|//($|\S*\s)|rem\s", re.IGNORECASE)
_BLOCK_COMMENT = re.compile(r"/\*|<!--|<#|'''|\"\"\"|=begin")
_NAME = re.compile(r"\w[^,;=\"'`]*")
# Without the marks of JSON, YAML, CSV, .env and unfilled templates. Base64 may end with `=`.
_KEY = re.compile(r"(?!--)[\w+/-][\w+/.~!@#$%^&*?-]*=*", re.ASCII)
_WORD_OR_NUMBER = re.compile(r"[A-Z]{0,15}[a-z]{0,15}(?:[A-Z]{1,4}[a-z]{3,15})*(?:20)?\d{0,2}|\d{1,8}")
# Such as node123, Auth0Keys and 1May2026
_LABEL = re.compile(r"\d{0,2}(?:[A-Z]+|[A-Z]?[a-z]+)\d*(?:[A-Z][a-z]{2,}\d*)*")
_PASSPHRASE = re.compile(r"(?=.{24})[a-z0-9]+(?:[-_.][a-z0-9]+){3,}")
_SENTENCE = re.compile(r"(?<![a-z])(?:the|this|your|not|to|of|here|keys)(?![a-z])")

_RANDOM_IN_A_KEY = 6  # characters; `k8s-team` has 3
_LONGER_THAN_A_LABEL = 12
_TOO_RANDOM_FOR_A_NAME = 16


def read_key_file(text: str, *, is_admin: bool) -> tuple[list[Key], list[str]]:
    """Gives the keys of the good lines, and a complaint for each of the others."""
    keys, complaints = [], []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if _BLOCK_COMMENT.match(line):
            complaints.append(f"line {number} opens a block comment: put # before each of its lines")
            break
        if line and not _COMMENT.match(line):
            try:
                keys.append(_read(line, must_be_random=True, is_admin=is_admin))
            except ValueError as error:
                complaints.append(f"line {number} {error}")
    return keys, complaints


def read_key_flags(values: Sequence[str]) -> list[Key]:
    """A flag has no headings, so a plain word will do. But beside a random one it is probably a name."""
    is_any_random = any(_is_random(word) for value in values for word in value.split())
    return [_read(value, must_be_random=is_any_random, is_admin=False) for value in values]


def _read(line: str, *, must_be_random: bool, is_admin: bool) -> Key:
    words = line.split()
    if any(_COMMENT.match(word) for word in words[2:]) or any(word.startswith("#") for word in words):
        raise ValueError("has a comment after a key: give it a line of its own")
    if len(words) not in (1, 2):
        raise ValueError("must be KEY or NAME KEY")
    if words[0].startswith("//"):  # as base64 may
        raise ValueError("may be a comment or a key: put # or a name before it")
    name, secret = ["", *words][-2:]
    if not _KEY.fullmatch(secret) or (name and not (_NAME.fullmatch(name) and name.isprintable())):
        raise ValueError("must be KEY or NAME KEY, in ASCII with no quotes, brackets or separators")
    # A name is logged, so it must not be able to pass for the secret.
    name_is_as_random = _randomness(name) >= min(_randomness(secret), _TOO_RANDOM_FOR_A_NAME)
    if _is_random(name) and (name_is_as_random or _is_label(secret)):
        raise ValueError("has a key where the name belongs: write NAME KEY, with one key on a line")
    if must_be_random and not _is_key(secret):
        raise ValueError("reads as a heading or a name: a key is random, as from `openssl rand -hex 16`")
    return Key(name, digest_of(secret), is_admin)


def _is_key(word: str) -> bool:
    if _PASSPHRASE.fullmatch(word) and not _SENTENCE.search(word):
        return True
    return _is_random(word) and (len(word) >= _LONGER_THAN_A_LABEL or not _is_label(word))


def _is_label(word: str) -> bool:
    return all(part.isdigit() or _LABEL.fullmatch(part) for part in _parts(word))


def _is_random(word: str) -> bool:
    return _randomness(word) >= _RANDOM_IN_A_KEY


def _randomness(word: str) -> int:
    """How many of its characters are not in plain words, numbers or a placeholder's row of Xs."""
    return sum(
        len(part) for part in _parts(word) if not _WORD_OR_NUMBER.fullmatch(part) and len(set(part)) > 1
    )


def _parts(word: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", word)
