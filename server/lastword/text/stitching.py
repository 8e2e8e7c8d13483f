"""All the tokens of a long text, from one window after another.

The library takes some hundreds of bytes for each token, and cannot be stopped. So windows overlap, and are
joined at a word that is far from both their cuts. Where there is no such word, a window is widened.
"""

import bisect
import itertools
from array import array
from collections.abc import Iterator

from lastword.text.tokenizer import Tokenizer, Window

WINDOW_CHARACTERS = 1 << 16

# Between the wanted ids and a cut, for the tokens, merges and patterns that the cut breaks.
MARGIN_CHARACTERS = 256
MARGIN_TOKENS = 64


def is_margin(text: str) -> bool:
    """White space at its ends does not count, since what follows a run of it can change all of the run."""
    return len(text.strip()) >= MARGIN_CHARACTERS


def all_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """With no special tokens."""
    if len(text) <= WINDOW_CHARACTERS:
        return tokenizer.encode(text, add_special_tokens=False)
    parts = (window.ids[kept.start : kept.stop] for window, _, kept in _windows(tokenizer, text))
    return list(itertools.chain.from_iterable(parts))


def with_offsets(tokenizer: Tokenizer, text: str) -> Iterator[tuple[int, int, int]]:
    """Each token's id, and where it starts and ends in the text's UTF-8. Special ones cover nothing."""
    data, end = text.encode(), 0
    byte_at = array("I", itertools.accumulate((len(each.encode()) for each in text), initial=0))
    before = tokenizer.leading_ids
    after = list(tokenizer.frame.ids([()]))[len(before) :]
    yield from ((token_id, 0, 0) for token_id in before)
    for window, offset, kept in _windows(tokenizer, text):
        for index in kept:
            # The library counts characters, which is too coarse for a token that is part of one.
            if data.startswith(spelling := tokenizer.token_bytes(window.ids[index]), end):
                start, end = end, end + len(spelling)
            else:
                start, end = (byte_at[offset + place] for place in window.span(index))
            yield window.ids[index], start, end
    yield from ((token_id, end, end) for token_id in after)


def _windows(tokenizer: Tokenizer, text: str) -> Iterator[tuple[Window, int, range]]:
    """Each with where in the text it starts, and which of its tokens are the text's next."""
    offset, first, size = 0, 0, WINDOW_CHARACTERS
    window = tokenizer.window(text[:size])
    while offset + size < len(text):
        if seam := _seam(tokenizer, text[offset : offset + size + WINDOW_CHARACTERS], size, window, first):
            last, step, following, next_first = seam
            yield window, offset, range(first, last)
            window, offset, first, size = following, offset + step, next_first, WINDOW_CHARACTERS
        else:
            size *= 4
            window = tokenizer.window(text[offset : offset + size])
    yield window, offset, range(first, len(window))


def _seam(
    tokenizer: Tokenizer, text: str, size: int, window: Window, first: int
) -> tuple[int, int, Window, int] | None:
    """The token at which `window` is left, where the next starts, that window, and the same token in it."""
    last = _word_before(window, text, len(window) - 1, size)
    restart = _word_before(window, text, last, window.span(last)[0]) if last > first else 0
    if not restart:
        return None
    # A window that starts at a word groups digits as the whole text does.
    step, (start, _) = window.span(restart)[0], window.span(last)
    if start - step > WINDOW_CHARACTERS // 2:
        return None
    following = tokenizer.window(text[step : step + WINDOW_CHARACTERS])
    same = bisect.bisect_left(range(len(following)), start - step, key=lambda index: following.span(index)[0])
    around = MARGIN_TOKENS // 2
    agree = following.ids[same - around : same + around] == window.ids[last - around : last + around]
    return (last, step, following, same) if agree and following.span(same)[0] == start - step else None


def _word_before(window: Window, text: str, index: int, place: int) -> int:
    """The first token of a word that is a margin before the token `index` at `place`, or else 0."""
    word, back = window.word(index) if index > 0 else 0, MARGIN_TOKENS
    while back < index:
        found = index - back
        if window.word(found) < word - 1 and is_margin(text[window.span(found)[1] : place]):
            return bisect.bisect_left(range(found), window.word(found), key=window.word)
        back *= 2
    return 0
