"""Names each prefix of a sequence that ends with a block, by its content."""

import bisect
import enum
import hashlib
from array import array
from collections.abc import Hashable, Iterable, Sequence

from lastword.core.images import Tile

_IMAGE_MARK = 0xFFFFFFFF


class Worth(enum.IntEnum):
    """Of a checkpoint. A later one in the same conversation supersedes those that are worth no more."""

    ANSWER = enum.auto()
    """Of use only if the answer comes back as it was."""
    STEP = enum.auto()
    """After a tool's result. At the user's next message, templates rewrite all since the last."""
    TURN = enum.auto()
    SHARED = enum.auto()
    """Where different conversations part."""


class Prefixes:
    """Lengths here are in blocks."""

    def __init__(self, scope: Hashable, block_tokens: int, images: Iterable[Tile] = ()) -> None:
        self.keys: list[tuple[Hashable, bytes]] = []
        """Key n stands for the scope and for all the tokens and images up to the end of block n."""
        self.checkpoints: dict[int, Worth] = {}
        self._scope, self._block_tokens = scope, block_tokens
        self._hash = hashlib.sha256()  # a weaker one would let a caller forge another's prefix
        self._images: dict[int, bytes] = {}  # by the block in which they start
        for tile in images:
            block = tile.start // block_tokens
            # No id has the mark's value, so no text can stand for an image.
            named = array("I", [_IMAGE_MARK, tile.start, tile.token_count]).tobytes() + tile.digest
            self._images[block] = self._images.get(block, b"") + named

    def extend(self, tokens: Sequence[int]) -> None:
        size = self._block_tokens
        for start in range(len(self.keys) * size, len(tokens) - size + 1, size):
            self._hash.update(self._images.get(start // size, b""))
            self._hash.update(array("I", tokens[start : start + size]))
            self.keys.append((self._scope, self._hash.digest()))

    def mark(self, length: int, worth: Worth) -> None:
        self.checkpoints[length] = max(worth, self.checkpoints.get(length, worth))

    def shared_with(self, other: "Prefixes", most: int) -> int:
        blocks = range(min(len(self.keys), len(other.keys), most))
        return bisect.bisect(blocks, False, key=lambda block: self.keys[block] != other.keys[block])
