"""The special tokens that a tokenizer puts around a text or a pair, so that we can add them ourselves."""

import itertools
from collections.abc import Iterable, Iterator, Sequence


class Frame:
    def __init__(self, sample: Iterable[tuple[int, int | None, int]]) -> None:
        """For each token of a sample: its id, which text it is from or None, and its type id."""
        self._slots: list[tuple[int, int | None, int]] = []
        for half, tokens in itertools.groupby(sample, lambda token: token[1]):
            self._slots += itertools.islice(tokens, None if half is None else 1)
        self.size = sum(half is None for _, half, _ in self._slots)

    def ids(self, texts: Sequence[Iterable[int]]) -> Iterator[int]:
        return itertools.chain.from_iterable(
            [token_id] if half is None else texts[half] for token_id, half, _ in self._slots
        )

    def type_ids(self, lengths: Sequence[int]) -> Iterator[int]:
        return itertools.chain.from_iterable(
            itertools.repeat(type_id, 1 if half is None else lengths[half])
            for _, half, type_id in self._slots
        )
