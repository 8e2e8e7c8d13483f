"""The servers that are compared, each with the flags that suit a load best."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random

from benchmarks.models import Model
from benchmarks.peers import Peers, name_of
from benchmarks.results import MEMORY, START
from benchmarks.servers import Lastword, Peer, Process
from lastword.bench.figures import Figures
from lastword.bench.loads import LOADS, WARM_UP, context_needed
from lastword.bench.timing import Ask
from lastword.runtime.step_costs import SHARED_STEP_TOKENS

MEMORY_LOAD = "8-streams"
# Any server can shorten its gaps by reading prompts more slowly, so the peers get lastword's size of step.
INTERRUPTED_STEP_TOKENS = SHARED_STEP_TOKENS

_LLAMA_FLAGS = {
    "1-stream": "--flash-attn off",
    # Slots that start together each read the prefix, even with a unified cache. One slot reads it once.
    "shared-prefix": "--flash-attn off",
    "rewriting": "--flash-attn off --spec-type ngram-simple",
    "interruption": f"--flash-attn on --kv-unified --batch-size {INTERRUPTED_STEP_TOKENS}",
}
_OPENVINO_FLAGS = {
    "rewriting": "--batch-size 256 --draft-tokens 24",
    "interruption": f"--batch-size {INTERRUPTED_STEP_TOKENS}",
}


@dataclass(frozen=True)
class Setup:
    model: Model
    repository: Path
    peers: Peers
    threads: int
    more_llama_flags: Sequence[str]

    @property
    def title(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{name_of(self.model.size)}, {self.model.precision}, {threads}"

    @property
    def gguf(self) -> Path:
        return self.peers.gguf(self.model.size, self.model.precision)


def llama_flags(setup: Setup, load: str, asks: Sequence[Ask]) -> str:
    slots = 1 if load == "shared-prefix" else len(asks)
    context = slots * context_needed(asks)
    sizes = f"--parallel {slots} --ctx-size {context} --cache-ram 0"
    return shlex.join(
        [*sizes.split(), *_LLAMA_FLAGS.get(load, "--flash-attn on").split(), *setup.more_llama_flags]
    )


def llama_server(setup: Setup, flags: Sequence[str]) -> Process:
    return Peer([setup.peers.llama_server, "--model", setup.gguf, "--threads", setup.threads, *flags])


def openvino(setup: Setup, flags: Sequence[str]) -> Process:
    return Peer(
        [*setup.peers.script("openvino_server"), "--model", setup.gguf, "--threads", setup.threads, *flags]
    )


SIDES: Mapping[str, tuple[Callable[..., Process], Callable[..., str]]] = {
    "lastword": (
        lambda setup, flags: Lastword(setup.repository, setup.threads),
        lambda setup, load, asks: "",
    ),
    "llama-server": (llama_server, llama_flags),
    "openvino": (openvino, lambda setup, load, asks: _OPENVINO_FLAGS.get(load, "--batch-size 256")),
}
"""How to start each one, and its flags for a load."""


def can_run(side: str, size: str) -> bool:
    """OpenVINO GenAI reads few architectures from GGUF."""
    return side != "openvino" or name_of(size).startswith("SmolLM2")


class Side:
    """Keeps one server running. It starts another only for other flags, or to measure memory afresh."""

    def __init__(self, name: str, setup: Setup) -> None:
        self.name, self.flags = name, ""
        self._setup = setup
        self._new_server, self._flags_for = SIDES[name]
        self._server: Process | None = None
        self._stack = ExitStack()

    def measure(self, load: str, asks: Sequence[Ask]) -> Figures:
        flags = self._flags_for(self._setup, load, asks)
        if self._server is None or flags != self.flags or load == MEMORY_LOAD:
            self.close()
            self.flags = flags
            self._server = self._stack.enter_context(self._new_server(self._setup, shlex.split(flags)))
            WARM_UP.run(self._server, WARM_UP.write(self._setup.model, Random()))
        figures = LOADS[load].run(self._server, asks)
        if load == MEMORY_LOAD:
            figures |= {MEMORY: self._server.megabytes("VmHWM"), START: self._server.start_seconds}
        return figures

    def close(self) -> None:
        self._server = None
        self._stack.close()
