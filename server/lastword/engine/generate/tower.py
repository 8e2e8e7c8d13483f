"""What the engine needs from a vision tower, and its tiles on their way through one.

A sequence has one tile at a time: the first whose tokens are not all computed. Its chunks stop short of that
tile until the tower has finished it. So a cached prefix skips the tower too, and few embeddings are held.
"""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Protocol

from lastword.core.images import Tile
from lastword.engine.generate.decoder import Embeddings
from lastword.engine.generate.sequence import Sequence

# A tile is begun only while those that sequences hold have fewer tokens, which bounds the tower's memory.
_TOKENS_HELD = 4096
# A prefix ends with a block, and so seldom with a picture: the next question needs the last tile again.
_BYTES_KEPT = 64 << 20


class Encoding(Protocol):
    """One tile's way through the tower. Its pieces are the same whatever else the engine has to do."""

    @property
    def pieces_left(self) -> int: ...

    @property
    def piece_cost(self) -> float:
        """In the decoder's tokens."""

    @property
    def embeddings(self) -> Embeddings:
        """Once no piece is left."""

    def advance(self) -> None:
        """Computes the next piece. If this raises, that piece is still the next."""


class Tower(Protocol):
    @property
    def is_bidirectional(self) -> bool:
        """Whether in the decoder a tile's tokens all see each other, so that no chunk may end among them."""

    def cost(self, tile: Tile) -> float:
        """In the decoder's tokens."""

    def begin(self, tile: Tile) -> Encoding:
        """Computes nothing yet, and cannot fail."""


class Encodings:
    """Sequences of one cache scope share a tile's encoding, while it runs and for some time after."""

    def __init__(self, tower: Tower | None) -> None:
        self._tower = tower
        self._held: dict[Sequence, tuple[Tile, Encoding]] = {}
        self._kept: OrderedDict[Hashable, Encoding] = OrderedDict()  # the oldest first

    def check(self, sequence: Sequence) -> None:
        """A prompt's last token is planned as an answer's is, and a shift would move a tile."""
        request = sequence.request
        for tile in request.images:
            assert self._tower is not None
            assert tile.end < len(request.prompt)
            assert request.shift_after is None or tile.end <= request.shift_after

    def cost_left(self, sequence: Sequence) -> float:
        """If none of its tiles were shared."""
        tiles = (tile for tile in sequence.request.images if tile.end > sequence.computed)
        return sum(map(self._tower.cost, tiles)) if self._tower else 0

    def must_wait(self, sequence: Sequence) -> bool:
        """Takes hold of the encoding that its next token needs, unless there is no room for another."""
        tile = _next_tile(sequence)
        if tile is None or tile.start > sequence.computed or sequence in self._held:
            return False
        assert self._tower is not None
        held = {_key(other, its_tile): encoding for other, (its_tile, encoding) in self._held.items()}
        if not (encoding := held.get(key := _key(sequence, tile)) or self._kept.get(key)):
            if sum(each.token_count for each, _ in self._held.values()) >= _TOKENS_HELD:
                return True
            encoding = self._tower.begin(tile)
        self._held[sequence] = tile, encoding
        return False

    def unfinished(self, sequence: Sequence) -> Encoding | None:
        _, encoding = self._held.get(sequence, (None, None))
        return encoding if encoding and encoding.pieces_left else None

    def advance(self, sequence: Sequence, pieces: int) -> None:
        """There may be fewer left than were planned, if another sequence has the same tile."""
        _, encoding = self._held[sequence]
        for _piece in range(min(pieces, encoding.pieces_left)):
            encoding.advance()

    def chunk_size(self, sequence: Sequence, wanted: int) -> int:
        """Cuts a chunk short of a tile that the tower has yet to see, or stretches it to a tile's end."""
        start, end = sequence.computed, sequence.computed + wanted
        if self._tower and self._tower.is_bidirectional and sequence in self._held:
            end = max(end, self._held[sequence][0].end)
        return min([end, *(tile.start for tile in sequence.request.images if tile.start > start)]) - start

    def embeddings(self, sequence: Sequence) -> Embeddings | None:
        """Of the tile in which its next chunk starts."""
        return self._held[sequence][1].embeddings if sequence in self._held else None

    def record(self, sequence: Sequence) -> None:
        """After a step."""
        if sequence in self._held and self._held[sequence][0].end <= sequence.computed:
            self.release(sequence)

    def release(self, sequence: Sequence) -> None:
        """An unfinished encoding ends with the last sequence that holds it."""
        tile, encoding = self._held.pop(sequence, (None, None))
        if tile and encoding and not encoding.pieces_left:
            self._kept[key := _key(sequence, tile)] = encoding
            self._kept.move_to_end(key)
            size = sum(each.embeddings.nbytes for each in self._kept.values())
            while size > _BYTES_KEPT and len(self._kept) > 1:
                size -= self._kept.popitem(last=False)[1].embeddings.nbytes


def _next_tile(sequence: Sequence) -> Tile | None:
    return next((tile for tile in sequence.request.images if tile.end > sequence.computed), None)


def _key(sequence: Sequence, tile: Tile) -> Hashable:
    return sequence.request.cache_scope, tile.digest
