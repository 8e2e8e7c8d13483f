"""Holds what a caller has not read yet, so that the engine never waits for a slow one."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lastword.core.events import Logprobs
from lastword.core.requests import Request
from lastword.text.markup import Kind, Piece
from lastword.v1 import inference_pb2 as pb

_DELTA_BYTES = 512 << 10  # a delta closes once it is this large, which keeps it under 1 MiB
_BYTES_PER_ID = 5
_BYTES_PER_RECORD = 4
_SLICE = 4096  # characters; an entry is never split between deltas


class _Entry(NamedTuple):
    kind: Kind | None
    text: str
    token_id: int | None
    logprobs: Logprobs | None


class Mailbox:
    """Everything that has come since the last delta goes out as one, as long as its text is of one kind."""

    def __init__(self, token_bytes: Callable[[int], bytes], request: Request) -> None:
        self._token_bytes = token_bytes
        self._added_bytes = request.spelling(token_bytes)
        self._entries: deque[_Entry] = deque()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(
        self, pieces: Sequence[Piece], token_id: int | None = None, logprobs: Logprobs | None = None
    ) -> None:
        """The id goes with the first of the pieces, so that no text is ever ahead of its token."""
        if not pieces and token_id is not None:
            self._entries.append(_Entry(None, "", token_id, logprobs))
        for kind, text in pieces:
            for start in range(0, len(text), _SLICE):
                self._entries.append(_Entry(kind, text[start : start + _SLICE], token_id, logprobs))
                token_id = logprobs = None

    def take(self) -> pb.Delta:
        delta, texts, size = pb.Delta(), [], 0
        kind: Kind | None = None
        while self._entries and size < _DELTA_BYTES:
            if kind and self._entries[0].kind not in (kind, None):
                break
            own_kind, text, token_id, logprobs = self._entries.popleft()
            kind = kind or own_kind
            texts.append(text)
            size += len(text.encode()) + _BYTES_PER_ID
            if token_id is not None:
                delta.token_ids.append(token_id)
                if logprobs:
                    delta.logprobs.append(self._record(token_id, logprobs))
                    size += delta.logprobs[-1].ByteSize() + _BYTES_PER_RECORD
        delta.text = "".join(texts)
        if kind:
            delta.kind = pb.TextKind.Value(f"TEXT_KIND_{kind.name}")
        return delta

    def _record(self, token_id: int, logprobs: Logprobs) -> pb.TokenLogprob:
        spell = self._token_bytes
        top = [
            pb.TopLogprob(token_id=other, token_bytes=spell(other), logprob=value)
            for other, value in logprobs.top
        ]
        return pb.TokenLogprob(
            token_id=token_id, token_bytes=self._added_bytes(token_id), logprob=logprobs.chosen, top=top
        )
