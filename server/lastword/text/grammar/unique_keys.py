"""Keeps a JSON answer from giving an object the same key twice, which no context-free grammar can.

It is not enough to ban the quote that would close a second `"title"`. If the schema has no other key that
begins with `"t`, the answer is lost from there on. So a token that leaves the answer on the way to a used
key is allowed only if the grammar has another way on, and a matcher of single bytes is asked for one.
"""

import bisect
import copy
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastword.core.constraint import TokenIds
from lastword.text.grammar.byte_matchers import byte_matcher
from lastword.text.grammar.translation import Translation

_QUOTE, _BACKSLASH, _COMMA, _OPEN_OBJECT, _OPEN_ARRAY = b'"\\,{['
_ODD_ENDING = rb'\u0000"'  # only an object that takes any key would take one that ends so
_LONGEST_TAG = 256  # bytes; it may hold a tool's name
_BYTES = [bytes([byte]) for byte in range(0x20, 0x100)]


class Spellings:
    """Finds a model's tokens by their text."""

    def __init__(self, tokens: Sequence[bytes]) -> None:
        self.tokens = tokens
        self.longest = max(map(len, tokens))
        self.with_quote = self._matching(rb'"')
        self.with_comma = self._matching(rb",")
        self.with_start_of_key = self._matching(rb'(?s),.*"[^,]')
        self._order = sorted(range(len(tokens)), key=tokens.__getitem__)
        self._sorted = [tokens[token_id] for token_id in self._order]

    def ids_of(self, text: bytes) -> list[int]:
        return self._order[bisect.bisect_left(self._sorted, text) : bisect.bisect_right(self._sorted, text)]

    def _matching(self, pattern: bytes) -> TokenIds:
        return np.flatnonzero([bool(found) for found in map(re.compile(pattern).search, self.tokens)])


class _Place(NamedTuple):
    """A place in JSON that a grammar keeps well formed. Text between two values changes nothing."""

    containers: tuple[tuple[bytes, ...] | None, ...] = ()
    """For each open object its keys in order, with their quotes, and for each array None."""
    key: bytes | None = None
    """As much as has come of the key that is due."""
    in_string: bool = False
    is_escaped: bool = False

    def after(self, data: bytes) -> "_Place | None":
        """Nowhere, if `data` repeats a key."""
        containers, key, in_string, is_escaped = self
        for byte in data:
            if in_string or byte == _QUOTE:
                in_string = not in_string or is_escaped or byte != _QUOTE
                is_escaped = byte == _BACKSLASH and not is_escaped
                if key is not None:
                    key += bytes([byte])
                if key is not None and not in_string:
                    used = containers[-1] or ()
                    index = bisect.bisect_left(used, key)
                    if used[index : index + 1] == (key,):
                        return None
                    containers, key = (*containers[:-1], (*used[:index], key, *used[index:])), None
            elif byte == _OPEN_OBJECT:
                containers, key = (*containers, ()), b""
            elif byte == _OPEN_ARRAY:
                containers = (*containers, None)
            elif byte in b"]}":
                containers, key = containers[:-1], None
            elif byte == _COMMA and containers and containers[-1]:
                key = b""
        return _Place(containers, key, in_string, is_escaped)

    def used_keys_ahead(self) -> Sequence[bytes]:
        """Those that the key that is due could yet become."""
        return () if self.key is None else _starting_with(self.key, self.containers[-1] or ())


class UniqueKeys:
    def __init__(self, translation: Translation, spellings: Spellings) -> None:
        self._matcher = byte_matcher(translation.definition)
        self._listed = sorted(key.encode() for key in translation.keys)
        self._has_patterns = translation.has_key_patterns
        self._spellings = spellings
        self._tags: Sequence[re.Pattern[bytes]] = ()
        self._tail = b""
        self._place = _Place()

    def after_tags(self, tags: Sequence[str]) -> "UniqueKeys":
        """For JSON that begins once each regex of `tags` has matched. It shares this one's matcher."""
        twin = copy.copy(self)
        twin._tags = [re.compile(tag.encode()) for tag in tags]
        return twin

    def copy(self) -> "UniqueKeys":
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    def accept(self, token_id: int) -> bool:
        data = self._spellings.tokens[token_id]
        self._matcher.consume_tokens(list(data))
        if (place := self._place.after(self._past_tags(data))) is not None:
            self._place = place
        return place is not None

    def narrow(self, allowed: NDArray[np.bool_]) -> None:
        """Takes out of `allowed` [vocabulary] the tokens that repeat a key, or after which one must be."""
        if any(self._place.containers):
            allowed[[*self._bad_punctuation(allowed), *self._bad_letters(allowed)]] = False

    def _past_tags(self, data: bytes) -> bytes:
        while self._tags:
            if not (tag := self._tags[0].search(data := self._tail + data)):
                self._tail = data[-_LONGEST_TAG:]
                return b""
            self._tags, self._tail, data = self._tags[1:], b"", data[tag.end() :]
        return data

    def _bad_punctuation(self, allowed: NDArray[np.bool_]) -> Iterator[int]:
        spellings = self._spellings
        # The grammar allows no comma after the last listed key, but cannot count those that a pattern allows.
        in_value = spellings.with_comma if self._has_patterns else spellings.with_start_of_key
        suspects = in_value if self._place.key is None else spellings.with_quote
        for token_id in suspects[allowed[suspects]].tolist():
            if not self._has_way_on(spellings.tokens[token_id]):
                yield token_id

    def _bad_letters(self, allowed: NDArray[np.bool_]) -> Iterator[int]:
        key, ahead = self._place.key, self._place.used_keys_ahead()
        if not (key and ahead) or self._fits(_ODD_ENDING):
            return
        rests = (used[len(key) : -1][: self._spellings.longest] for used in ahead)
        for text in {rest[: index + 1] for rest in rests for index in range(len(rest))}:
            token_ids = [token_id for token_id in self._spellings.ids_of(text) if allowed[token_id]]
            if token_ids and not self._has_way_on(text):
                yield from token_ids

    def _has_way_on(self, data: bytes) -> bool:
        """Whether the answer can go on with `data`, which the grammar allows, and repeat no key."""
        if (place := self._place.after(data)) is None:
            return False
        if place.key is None or not (used := set(place.used_keys_ahead())):
            return True
        if len(place.key) <= 1 and not self._has_patterns:
            return True
        unused = (key[len(place.key) :] for key in _starting_with(place.key, self._listed) if key not in used)
        if any(self._fits(data + ending) for ending in unused) or self._fits(data + _ODD_ENDING):
            return True
        return self._has_patterns and self._finds_way_on(data, place)

    def _finds_way_on(self, data: bytes, place: _Place) -> bool:
        """Searches byte by byte, since no list has the keys that a pattern allows."""
        ways = [(data, place)]
        while ways:
            data, place = ways.pop()
            for byte in _BYTES:
                if self._fits(data + byte) and (after := place.after(byte)):
                    if not after.used_keys_ahead():
                        return True
                    ways.append((data + byte, after))
        return False

    def _fits(self, data: bytes) -> bool:
        return self._matcher.validate_tokens(list(data)) == len(data)


def _starting_with(start: bytes, keys: Sequence[bytes]) -> Sequence[bytes]:
    """`keys` are in order. No UTF-8 has the byte 255."""
    return keys[bisect.bisect_left(keys, start) : bisect.bisect_left(keys, start + b"\xff")]
