"""Loads a decoder on a GPU: the weights first, and then as much cache as the memory that is left allows."""

import logging
from dataclasses import dataclass, replace

import onnx_ir as ir
import onnxruntime as ort

from lastword.core.errors import ModelError, first_line
from lastword.engine.cache.group import Sizes
from lastword.engine.cache.layout import CacheLayout
from lastword.runtime.backends.backend import Load, LoadedDecoder
from lastword.runtime.backends.cuda.decoder import CudaDecoder
from lastword.runtime.backends.cuda.device import Gpu
from lastword.runtime.backends.cuda.feeds import idle_chunk
from lastword.runtime.backends.cuda.passes import remove_unused, speed_up
from lastword.runtime.backends.cuda.passes.attention import drop_idle_windows
from lastword.runtime.backends.cuda.passes.matmuls import fold_transposes
from lastword.runtime.hidden_states import expose_hidden_states
from lastword.runtime.lowering import lower_for_cuda
from lastword.runtime.lowering.cuda import use_halves
from lastword.runtime.lowering.experts import prepare_experts_for_cuda
from lastword.runtime.rotary import RotaryInputs, ShortTables, feed_rotary_tables
from lastword.runtime.session import open_session
from lastword.runtime.signature import Signature
from lastword.runtime.sparsity import read_sparsity
from lastword.runtime.step_costs import gpu_step_costs
from lastword.runtime.stored_graph import weight_bytes

log = logging.getLogger(__name__)

# Flash, memory-efficient and paged decoding. Not cuDNN, which would build a plan for every shape.
_ATTENTION_KERNELS = 1 | 2 | 512
_SETTINGS = {"session.paged_attention.skip_input_sanitizer": "1"}  # our tables name only real blocks


@dataclass(frozen=True)
class FastGraph:
    model: ir.Model
    signature: Signature
    block_tokens: int
    short: ShortTables
    rotary: RotaryInputs
    """On the host."""


def fast_graph(load: Load, dtype: ir.DataType | None) -> FastGraph:
    model, short = load.model()
    drop_idle_windows(model.graph, load.budget.context_length)
    lowered = lower_for_cuda(model)
    if load.hidden_states:
        expose_hidden_states(model.graph)
    rotary = feed_rotary_tables(model.graph, short, "cpu", 0)
    speed_up(model, lowered.signature.vocabulary, dtype)
    types = {value.name: value.dtype.numpy() for value in model.graph.inputs if value.dtype}
    signature = replace(
        lowered.signature,
        caches=tuple(replace(each, dtype=types[each.input_name]) for each in lowered.signature.caches),
        states=tuple(replace(each, dtype=types[each.input_name]) for each in lowered.signature.states),
    )
    return FastGraph(model, signature, lowered.block_tokens, short, rotary)


class Cuda:
    def paged(self, load: Load) -> LoadedDecoder:
        gpu = Gpu(load.device_id)
        graph = fast_graph(load, ir.DataType.BFLOAT16 if gpu.has_bfloat16 else None)
        signature, weights = graph.signature, weight_bytes(graph.model)
        if weights > (free := gpu.free_bytes()):
            raise ModelError(
                f"its weights take {weights >> 20:,} MiB, and GPU {gpu.index} has {free >> 20:,} MiB free: "
                "pull it at a lower precision, such as int4, or unload another model"
            )
        costs = gpu_step_costs(signature, weights, read_sparsity(graph.model))
        session, captures = _open(load, graph.model, gpu)
        sizes, block_bytes = (
            Sizes(graph.block_tokens, costs.step_tokens),
            signature.block_bytes(graph.block_tokens),
        )

        def with_cache(cache: CacheLayout) -> CudaDecoder:
            return CudaDecoder(session, gpu, signature, cache, costs, graph.rotary, captures=captures)

        # A whole step of prompts comes first, so that the memory that it needs is not counted as free.
        no_blocks = dict.fromkeys(block_bytes, 0)
        length = min(graph.block_tokens, signature.positions or graph.block_tokens)
        trial = with_cache(CacheLayout(sizes.block_tokens, sizes.chunk_tokens, no_blocks, is_paged=True))
        try:
            trial.run([idle_chunk(length, no_blocks)] * -(-costs.step_tokens // length))
        except RuntimeError as error:
            raise ModelError(f"the GPU cannot run the graph in {load.folder}: {first_line(error)}") from error
        cache = load.budget.on_gpu(block_bytes, sizes, gpu.free_bytes(), load.folder)
        del trial
        return load.result(with_cache(cache), signature, graph.short, kernels="cuda", weight_bytes=weights)

    def prepare_plain(self, model: ir.Model) -> None:
        use_halves(model.graph)
        prepare_experts_for_cuda(model.graph)
        model.graph.opset_imports["com.microsoft"] = 1
        fold_transposes(model.graph)
        remove_unused(model)

    def fit(self, load: Load, cache: CacheLayout, signature: Signature, weights: int) -> CacheLayout:
        return cache


def _open(load: Load, model: ir.Model, gpu: Gpu) -> tuple[ort.InferenceSession, bool]:
    """Also says whether steps can be captured, which they cannot if a node has no kernel for CUDA."""

    def attempt(*, captures: bool) -> ort.InferenceSession:
        provider = {
            "user_compute_stream": str(gpu.stream),
            "enable_cuda_graph": str(int(captures)),
            "sdpa_kernel": str(_ATTENTION_KERNELS),
        }
        settings = _SETTINGS | {"session.disable_cpu_ep_fallback": str(int(captures))}
        return open_session(
            model,
            load.folder,
            threads=load.threads,
            device="cuda",
            device_id=gpu.index,
            provider_options=provider,
            settings=settings,
        )

    try:
        return attempt(captures=True), True
    except ModelError as error:
        if "fallback to CPU" not in str(error):
            raise
    log.warning("%s is slow on the GPU, since some of its nodes run on the CPU", load.folder)
    return attempt(captures=False), False
