"""Chooses how to run an encoder's graph."""

from pathlib import Path

from lastword.kernels import Kernels
from lastword.runtime.backends.cuda.device import Gpu
from lastword.runtime.backends.cuda.encoders.encoder import PackedEncoder, PooledEncoder
from lastword.runtime.backends.cuda.encoders.graph import activation_type
from lastword.runtime.devices import check_device
from lastword.runtime.encoder import GraphEncoder
from lastword.runtime.stored_graph import read_graph

LoadedEncoder = GraphEncoder | PackedEncoder


def load_encoder(
    path: Path, *, threads: int, kernels: Kernels | None, device: str = "cpu", device_id: int = 0
) -> LoadedEncoder:
    """On CUDA, another tool's graph runs as it is stored."""
    check_device(device, device_id)
    if device == "cpu":
        return GraphEncoder(path, kernels=kernels, threads=threads)
    model = read_graph(path)
    if model.producer_name != "lastword":
        return GraphEncoder(path, threads=threads, device=device, device_id=device_id)
    dtype = activation_type(model.graph, has_bfloat16=Gpu(device_id).has_bfloat16)
    kind = PooledEncoder if model.graph.outputs[0].name == "last_hidden_state" else PackedEncoder
    return kind(path, dtype, threads=1, device=device, device_id=device_id)
