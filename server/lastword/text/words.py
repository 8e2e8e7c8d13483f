"""Where a text's words are, among its tokens and in its UTF-8, for a classifier of tokens."""

import unicodedata
from array import array
from collections.abc import Sequence

from lastword.text.long_texts import WHOLE_CHARACTERS
from lastword.text.tokenizer import Tokenizer, Window


def find_words(tokenizer: Tokenizer, text: str, ids: Sequence[int]) -> Sequence[int]:
    """Gives `Text.words`. `ids` are the text's first tokens, without special ones."""
    window, leading = window_over(tokenizer, text, list(ids)), len(tokenizer.leading_ids)
    unknown = tokenizer.config.named.get("unk_token")
    unknown_id = unknown and tokenizer.token_id(unknown.content)
    words, byte_at = array("i"), _Utf8Offsets(text)
    for index, token_id in enumerate(ids):
        start, end = window.span(index)
        if not index or token_id == unknown_id:
            is_first = True
        elif tokenizer.kind == "WordPiece":
            is_first = window.word(index) != window.word(index - 1)
        else:  # other tokenizers do not mark words, so transformers goes by spaces
            is_first = not start or " " in text[start - 1 : start + 1]
        if is_first:
            words.extend((leading + index, byte_at(start), 0))
        words[-1] = byte_at(_past_marks(text, end, window, index) if tokenizer.kind == "WordPiece" else end)
    return words


def _past_marks(text: str, end: int, window: Window, index: int) -> int:
    """Uncased tokenizers drop accents and some vowel signs, which are still part of the word."""
    following = window.span(index + 1)[0] if index + 1 < len(window) else len(text)
    while end < following and unicodedata.category(text[end]) == "Mn":
        end += 1
    return end


def window_over(tokenizer: Tokenizer, text: str, ids: list[int]) -> Window:
    """Of a long text, no more than it takes to go past `ids`."""
    size = WHOLE_CHARACTERS
    while size < len(text):
        window = tokenizer.window(text[:size])
        if len(window) > len(ids) and window.ids[: len(ids)] == ids:
            return window
        size *= 4
    return tokenizer.window(text)


class _Utf8Offsets:
    """From characters to bytes, at the cost of the distance from the last place that was asked for."""

    def __init__(self, text: str) -> None:
        self._text, self._place, self._offset = text, 0, 0

    def __call__(self, place: int) -> int:
        ahead, behind = self._text[self._place : place], self._text[place : self._place]
        self._place, self._offset = place, self._offset + len(ahead.encode()) - len(behind.encode())
        return self._offset
