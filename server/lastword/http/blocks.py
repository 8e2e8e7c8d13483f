"""An answer as a list of blocks, which a stream opens, fills and closes one at a time.

They are Anthropic's content blocks, and the output items of OpenAI's Responses.
"""

import enum
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lastword.http.answer import Answer, Deltas, prose, reasoning
from lastword.v1 import inference_pb2 as pb


class Kind(enum.Enum):
    PROSE = enum.auto()
    REASONING = enum.auto()
    CALL = enum.auto()


@dataclass
class Block:
    index: int
    kind: Kind
    call_id: str = ""
    tool: str = ""
    pieces: list[str] = field(default_factory=list)
    deltas: Deltas = field(default_factory=Deltas)
    """Those that have logprobs."""
    is_whole: bool = False

    @property
    def text(self) -> str:
        """A call's is its arguments."""
        return "".join(self.pieces)

    def keep(self, deltas: Sequence[pb.Delta]) -> None:
        for delta in deltas:
            if delta.logprobs:
                self.deltas.append(delta)


@dataclass(frozen=True)
class Opened:
    block: Block


@dataclass(frozen=True)
class Grown:
    block: Block
    text: str
    deltas: Sequence[pb.Delta]


@dataclass(frozen=True)
class Closed:
    block: Block


Change = Opened | Grown | Closed


class Blocks:
    def __init__(self) -> None:
        self.all: list[Block] = []
        self._textless: list[pb.Delta] = []

    def add(self, delta: pb.Delta) -> Iterator[Change]:
        self._textless.append(delta)  # tokens belong with the text that they turn out to spell
        if not (delta.text or delta.HasField("tool_call")):
            return
        deltas, self._textless = self._textless, []
        if (call := delta.tool_call).name:
            yield from self.open(Kind.CALL, call.id, call.name)
        if call.arguments:
            yield self._grow(call.arguments, deltas)
        elif text := prose([delta]) or reasoning([delta]):
            kind = Kind.REASONING if delta.kind == pb.TEXT_KIND_REASONING else Kind.PROSE
            if not self.all or self.all[-1].kind is not kind:
                yield from self.open(kind)
            yield self._grow(text, deltas)

    def open(self, kind: Kind, call_id: str = "", tool: str = "") -> Iterator[Change]:
        if self.all:
            self.all[-1].is_whole = True
            yield Closed(self.all[-1])
        self.all.append(Block(len(self.all), kind, call_id, tool))
        yield Opened(self.all[-1])

    def end(self, answer: Answer) -> Iterator[Change]:
        if not self.all:
            return
        last = self.all[-1]
        last.keep(self._textless)
        is_called = any(call.id == last.call_id for call in answer.done.tool_calls)
        last.is_whole = is_called if last.kind is Kind.CALL else not answer.ran_out
        yield Closed(last)

    def _grow(self, text: str, deltas: Sequence[pb.Delta]) -> Grown:
        block = self.all[-1]
        block.pieces.append(text)
        block.keep(deltas)
        return Grown(block, text, deltas)


def blocks_of(answer: Answer) -> list[Block]:
    """For a reply that is not streamed. It leaves out a call that was cut, so that no client acts on one."""
    blocks = Blocks()
    for changes in itertools.chain(map(blocks.add, answer.deltas), [blocks.end(answer)]):
        deque(changes, maxlen=0)
    return [block for block in blocks.all if block.is_whole or block.kind is not Kind.CALL]
