"""Gathers an answer's tokens, text and calls into deltas."""

import functools
import hashlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lastword.core.events import Logprobs
from lastword.core.markup import CallPiece, Kind, Piece
from lastword.core.requests import Request
from lastword.v1 import inference_pb2 as pb

PIECE_CHARACTERS = 4096  # a piece is never split between deltas, so none may be longer
_DELTA_BYTES = 512 << 10  # a delta closes once it is this large, which keeps it under 1 MiB
_BYTES_PER_ID = 5
_BYTES_PER_RECORD = 4


class _Entry(NamedTuple):
    kind: Kind | None
    text: str
    call: CallPiece | None
    token_id: int | None = None
    logprobs: Logprobs | None = None


class DeltaBuffer:
    """Holds what a reader has not taken yet, so that the engine never waits for a slow one.

    Everything that has come since the last delta goes out as one, as long as it is of one kind and one call.
    """

    def __init__(self, token_bytes: Callable[[int], bytes], request: Request) -> None:
        self._request = request
        self._token_bytes = token_bytes
        self._added_bytes = request.spelling(token_bytes)
        self._scores: deque[tuple[int, Logprobs]] = deque()
        self._entries: deque[_Entry] = deque()

    def __len__(self) -> int:
        return len(self._scores) + len(self._entries)

    def clear(self) -> None:
        self._scores.clear()
        self._entries.clear()

    def put_scores(self, scores: Sequence[tuple[int, Logprobs]]) -> None:
        self._scores += scores

    def put(
        self, pieces: Sequence[Piece], token_id: int | None = None, logprobs: Logprobs | None = None
    ) -> None:
        """The id goes with the first of the pieces, so that no text is ever ahead of its token."""
        if not pieces and token_id is not None:
            self._entries.append(_Entry(None, "", None, token_id, logprobs))
        for piece in pieces:
            self._entries.append(_Entry(*piece, token_id, logprobs))
            token_id = logprobs = None

    def take(self) -> pb.Delta:
        return self._take_scores() if self._scores else self._take_answer()

    def _take_scores(self) -> pb.Delta:
        delta, size = pb.Delta(), 0
        while self._scores and size < _DELTA_BYTES:
            delta.prompt_logprobs.append(self.record(*self._scores.popleft(), in_prompt=True))
            size += delta.prompt_logprobs[-1].ByteSize() + _BYTES_PER_RECORD
        return delta

    def _take_answer(self) -> pb.Delta:
        delta, texts, size = pb.Delta(), [], 0
        kind: Kind | None = None
        calls: list[CallPiece] = []
        while self._entries and size < _DELTA_BYTES:
            own_kind, text, call, token_id, logprobs = self._entries[0]
            if (kind and own_kind not in (kind, None)) or (calls and call and call.place != calls[0].place):
                break
            self._entries.popleft()
            kind = kind or own_kind
            texts.append(text)
            size += len(text.encode()) + _BYTES_PER_ID
            if call:
                calls.append(call)
                size += len(call.arguments.encode())
            if token_id is not None:
                delta.token_ids.append(token_id)
                if logprobs:
                    delta.logprobs.append(self.record(token_id, logprobs))
                    size += delta.logprobs[-1].ByteSize() + _BYTES_PER_RECORD
        delta.text = "".join(texts)
        if kind and delta.text:
            delta.kind = pb.TextKind.Value(f"TEXT_KIND_{kind.name}")
        if calls:
            delta.tool_call.CopyFrom(self._joined(calls))
        return delta

    def _joined(self, pieces: Sequence[CallPiece]) -> pb.ToolCallDelta:
        index, name, arguments = pieces[0].place, pieces[0].name, "".join(each.arguments for each in pieces)
        return pb.ToolCallDelta(index=index, id=name and self.call_id(index), name=name, arguments=arguments)

    def call_id(self, index: int) -> str:
        return f"call_{hashlib.blake2b(index.to_bytes(4), key=self._turn, digest_size=12).hexdigest()}"

    @functools.cached_property
    def _turn(self) -> bytes:
        """The same after a resume, which a greedy request may make with no seed, but not in the next turn."""
        request = self._request
        seed = None if request.sampling.is_greedy else request.sampling.seed
        turn = repr((request.prompt, request.truncated_count, request.dropped_message_count, seed))
        return hashlib.blake2b(turn.encode()).digest()

    def record(self, token_id: int, logprobs: Logprobs, *, in_prompt: bool = False) -> pb.TokenLogprob:
        spell = self._token_bytes
        top = [
            pb.TopLogprob(token_id=other, token_bytes=spell(other), logprob=value)
            for other, value in logprobs.top
        ]
        own = spell(token_id) if in_prompt else self._added_bytes(token_id)
        return pb.TokenLogprob(
            token_id=token_id, token_bytes=own, logprob=logprobs.chosen, rank=logprobs.rank, top=top
        )
