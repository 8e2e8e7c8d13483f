"""Chooses how to run a version's graph: paged by its device's back end, or else plain."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx_ir as ir

from lastword.engine.cache.group import Sizes
from lastword.kernels import BLOCK_TOKENS, Kernels
from lastword.runtime.backends.backend import Backend, Load, LoadedDecoder
from lastword.runtime.backends.cpu import Cpu
from lastword.runtime.backends.cuda.backend import Cuda
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.captures import using
from lastword.runtime.devices import check_device
from lastword.runtime.hidden_states import expose_hidden_states
from lastword.runtime.lowering import CannotLower
from lastword.runtime.plain_decoder import PlainDecoder
from lastword.runtime.rotary import feed_rotary_tables
from lastword.runtime.session import open_session
from lastword.runtime.signature import is_decoder, read_signature
from lastword.runtime.sparsity import read_sparsity
from lastword.runtime.step_costs import step_costs
from lastword.runtime.stored_graph import data_files, read_graph, weight_bytes

__all__ = ["GraphFile", "LoadedDecoder", "load_decoder"]

_BACKENDS: dict[str, Backend] = {"cpu": Cpu(), "cuda": Cuda()}


class GraphFile:
    """What must be known of a graph before it is loaded."""

    def __init__(self, path: Path) -> None:
        model = read_graph(path)
        self.path = path
        self.files = [path, *sorted(data_files(model))]
        self.is_decoder = is_decoder(model)
        self._unchanged = model if self.is_decoder else None

    def load_decoder(self, budget: CacheBudget, **options: Any) -> LoadedDecoder:
        return load_decoder(self.path, budget, read=self._take, **options)

    def _take(self, path: Path) -> ir.Model:
        """Lowering changes a graph, so what was read above can serve only once."""
        model, self._unchanged = self._unchanged, None
        return read_graph(path) if model is None else model


def load_decoder(
    path: Path,
    budget: CacheBudget,
    *,
    threads: int,
    kernels: Kernels | None,
    device: str = "cpu",
    device_id: int = 0,
    hidden_states: bool = False,
    sees: bool = False,
    read: Callable[[Path], ir.Model] = read_graph,
) -> LoadedDecoder:
    """`hidden_states` asks for an encoder too, and `sees` for the tower. CUDA makes no use of `kernels`."""
    check_device(device, device_id)
    load = Load(path, budget, threads, kernels, device, device_id, hidden_states, sees, read)
    try:
        return _BACKENDS[device].paged(load)
    except CannotLower as obstacle:
        why = str(obstacle)
    with using(device):
        return _plain(_BACKENDS[device], load, why)


def _plain(backend: Backend, load: Load, why: str) -> LoadedDecoder:
    model, short = load.model()
    sparsity = read_sparsity(model)
    backend.prepare_plain(model)
    signature, weights = read_signature(model).unwindowed(), weight_bytes(model)
    costs = step_costs(signature, weights, sparsity)
    sizes = Sizes(BLOCK_TOKENS, costs.step_tokens)
    cache = load.budget.layout(signature.block_bytes(BLOCK_TOKENS), sizes, is_paged=False)
    cache = backend.fit(load, cache, signature, weights)

    if load.hidden_states:
        expose_hidden_states(model.graph)
    placement: dict[str, Any] = {"device": load.device, "device_id": load.device_id}
    rotary = feed_rotary_tables(model.graph, short, **placement)
    # Each step's caches are a little larger than the last's, so an arena could never reuse their memory.
    session = open_session(model, load.folder, threads=load.threads, arena=False, **placement)
    decoder = PlainDecoder(session, signature, cache, costs, rotary, **placement)
    return load.result(decoder, signature, short, kernels="plain", weight_bytes=weights, why_plain=why)
