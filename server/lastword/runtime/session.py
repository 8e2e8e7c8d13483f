"""Opens ONNX Runtime sessions."""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from lastword.core.errors import ModelError, first_line
from lastword.kernels import DOMAIN
from lastword.runtime.captures import using, using_gpu
from lastword.runtime.devices import PROVIDERS, check_device
from lastword.runtime.weight_copies import with_copied_weights

_FATAL_ONLY = 4  # errors reach us as exceptions

_CUDA_PROVIDER = {
    "use_tf32": "0",  # or float32 would keep only 10 bits
    "arena_extend_strategy": "kSameAsRequested",  # and not twice as much each time
}
_CUDA_SETTINGS = {
    "ep.cuda.fpa_intb_gemm": "1",  # the kernel that multiplies quantised weights without widening them first
    "session.use_device_allocator_for_initializers": "1",  # so that what it has repacked is freed
}
_CUDA_UNWANTED = [
    "MatMulNBitsFusion",  # it folds biases in, which that kernel does not take
    "GatherSliceToSplitFusion",  # it would bring back the wide Splits that a captured graph cannot have
]


class _CudaSession(ort.InferenceSession):  # type: ignore[misc]
    run = using_gpu()(ort.InferenceSession.run)


def open_session(
    model: ir.Model,
    folder: Path,
    *,
    threads: int,
    library: Path | None = None,
    arena: bool = True,
    device: str = "cpu",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    settings: Mapping[str, str] | None = None,
) -> ort.InferenceSession:
    """`folder` holds the model's external data, which the session will never read again.

    `arena` keeps freed tensors' memory for the next run. The last two arguments are for CUDA.
    """
    check_device(device, device_id)
    for node in model.graph:
        if node.domain == DOMAIN:  # an operator cannot ask ONNX Runtime how many threads there are
            node.attributes.add(ir.AttrInt64("threads", threads))
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = arena
    options.enable_mem_pattern = False  # it keeps a plan for every shape that it sees, and ours vary
    # Each session has its own threads. They spin between nodes, but must not once another model has its turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    provider: tuple[str, dict[str, str]] = PROVIDERS[device], {}
    if is_cuda := device == "cuda":
        ort.set_default_logger_severity(_FATAL_ONLY)  # or it warns that CUDA is no plugin
        provider[1].update(_CUDA_PROVIDER, device_id=str(device_id), **provider_options or {})
        for name, value in {**_CUDA_SETTINGS, **(settings or {})}.items():
            options.add_session_config_entry(name, value)
    try:
        if library:
            options.register_custom_ops_library(str(library))
        with (
            with_copied_weights(model, folder, options) as serialized,
            using(device),
        ):
            unwanted = _CUDA_UNWANTED if is_cuda else []
            session = (_CudaSession if is_cuda else ort.InferenceSession)(
                serialized, options, [provider], enable_fallback=0, disabled_optimizers=unwanted
            )
    except ModelError:
        raise
    except Exception as error:  # its exceptions share no base class
        raise ModelError(f"ONNX Runtime cannot load the graph in {folder}: {first_line(error)}") from error
    if PROVIDERS[device] not in session.get_providers():  # it only logs a provider that fails to start
        raise ModelError(f"ONNX Runtime could not start {device}: install lastword[cuda], or use the CPU")
    return session
