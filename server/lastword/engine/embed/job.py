"""An embedding request's progress. Its texts run out of order, and their vectors leave in order."""

import numpy as np
from numpy.typing import NDArray

from lastword.core.embedding import EmbeddingRequest
from lastword.core.events import Embedded
from lastword.engine.embed.encoder import Floats

LOOKAHEAD = 256
"""How far past its first unfinished text a job may run. It bounds the vectors that are held back."""


class Job:
    def __init__(self, request: EmbeddingRequest) -> None:
        self.request = request
        self.has_started = False
        self.lengths = np.array([len(text) for text in request.texts])
        self.tokens_left = int(self.lengths.sum())
        self.texts_left = len(request.texts)
        self.sent = 0
        """Also the index of the first unfinished text."""
        self._is_waiting = np.ones(len(request.texts), bool)
        self._held: dict[int, Floats] = {}

    def candidates(self) -> NDArray[np.intp]:
        """The indices of the texts that may run next."""
        return self.sent + np.flatnonzero(self._is_waiting[self.sent : self.sent + LOOKAHEAD])

    def record(self, vectors: dict[int, Floats]) -> Embedded | None:
        """Takes vectors by their texts' indices, and gives all that can now be sent."""
        self._held |= vectors
        self._is_waiting[list(vectors)] = False
        self.tokens_left -= int(self.lengths[list(vectors)].sum())
        self.texts_left -= len(vectors)
        start = self.sent
        while self.sent in self._held:
            self.sent += 1
        ready = [self._held.pop(index) for index in range(start, self.sent)]
        return Embedded(self.request, start, np.stack(ready)) if ready else None
