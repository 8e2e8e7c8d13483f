"""Checks at load that a GPU computes what the CPU does. A model that fails raises ModelError.

Stock kernels differ with the GPU, the shapes and the release, and a wrong one reports no error.
"""

import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path

import onnx_ir as ir

from lastword.core.errors import ModelError, first_line
from lastword.engine.embed.encoder import Encoder
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import LoadedDecoder
from lastword.runtime.memory import return_freed_memory
from lastword.runtime.self_check.first_layers import keep_first_layers, keep_first_words
from lastword.runtime.self_check.trials import decoder_trials, encoder_trials, sample_texts
from lastword.runtime.self_check.verdict import TOLERANCE, TOLERANCE_WITH_EXPERTS, Trial, judge
from lastword.runtime.stored_graph import read_graph, weight_bytes
from lastword.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

WHOLE_BYTES = 1 << 30
"""The CPU runs no larger decoder whole: that would take too long, and perhaps more memory than there is."""
_CACHE_MEGABYTES = 512
_ENCODER_TOKENS = 160  # more than ModernBERT's window

Load = Callable[..., LoadedDecoder]
"""Takes a CacheBudget, and `load_decoder`'s `read`."""


def load_checked(
    path: Path, budget: CacheBudget, tokenizer: Tokenizer, on_gpu: Load, on_cpu: Load
) -> LoadedDecoder:
    """Of a large decoder the first layers and words are compared, and then the whole with itself."""
    model, small = read_graph(path), CacheBudget(budget.context_length, _CACHE_MEGABYTES)
    tolerance = TOLERANCE_WITH_EXPERTS if any("MoE" in node.op_type for node in model.graph) else TOLERANCE
    trials = functools.partial(decoder_trials, tokenizer=tokenizer, tolerance=tolerance)

    def against_cpu(subject: str, loaded: LoadedDecoder, read: Callable[[Path], ir.Model]) -> None:
        _check(path, subject, "the CPU", lambda: trials(loaded, on_cpu(small, read=read)))

    if weight_bytes(model) <= WHOLE_BYTES:
        against_cpu("the model", loaded := on_gpu(budget, read=read_graph), read_graph)
        return loaded
    if keep_first_layers(model):  # before the whole, whose cache may take all the memory that is left
        against_cpu("its first layers", on_gpu(small, read=_read_first_layers), _read_first_layers)
        return_freed_memory()
    else:
        log.warning("%s is too large for the CPU to check, and has no layers that can be cut", path.parent)
    loaded = on_gpu(budget, read=read_graph)
    _check(path, "the model", "its own prompts", lambda: trials(loaded, loaded))
    return loaded


def check_encoder(
    path: Path, tokenizer: Tokenizer, context_length: int, on_gpu: Encoder, on_cpu: Encoder
) -> None:
    closing = tokenizer.encode("", add_special_tokens=True)[len(tokenizer.leading_ids) :]
    longest = min(context_length, _ENCODER_TOKENS) - len(closing)
    texts = [text + closing for text in sample_texts(tokenizer, longest)]
    _check(path, "the model", "the CPU", lambda: encoder_trials(on_gpu, on_cpu, texts))


def _check(path: Path, subject: str, reference: str, run: Callable[[], list[Trial]]) -> None:
    began = time.monotonic()
    try:
        trials = run()
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise ModelError(f"the self-check could not run {subject}: {first_line(error)}") from error
    passes, finding = judge(trials)
    if not passes:
        raise ModelError(
            f"on the GPU {subject} failed the self-check against {reference}: {finding}. "
            "Serve it on the CPU, or unchecked with --self-check off"
        )
    seconds = time.monotonic() - began
    log.info(
        "%s: %s passed the self-check against %s in %.1f s: %s",
        *(path.parent, subject, reference, seconds, finding),
    )


def _read_first_layers(path: Path) -> ir.Model:
    keep_first_layers(model := read_graph(path))
    keep_first_words(model)
    return model
