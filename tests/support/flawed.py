"""What a GPU may do to a model's numbers, done on the CPU: rounding to 16 bits, and faults."""

import functools
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import load_decoder
from lastword.runtime.self_check import load_checked
from lastword.text.tokenizer import Tokenizer

_ROUNDED = {
    *("MatMul", "MatMulNBits", "Gemm", "GroupQueryAttention", "MultiHeadAttention", "MoE", "QMoE"),
    *("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization", "LayerNormalization"),
    *("Sigmoid", "Mul", "Gelu", "BiasGelu", "Sum"),
}


def check(folder, kernels, *, edit=None, fault=None, gpu_kernels=None, megabytes=64, **options):
    """Loads through the self-check, with a "GPU" whose graph has this edit, or whose decoder this fault."""
    path = folder / "model.onnx"
    on_cpu = functools.partial(load_decoder, path, threads=1, kernels=kernels, **options)

    def on_gpu(budget, read):
        def edited(path):
            model = read(path)
            if edit:
                edit(model.graph)
            return model

        loaded = on_cpu(budget, read=edited, kernels=gpu_kernels)
        return replace(loaded, decoder=Flawed(loaded.decoder, **fault())) if fault else loaded

    tokenizer = Tokenizer(folder / "tokenizer.json")
    return load_checked(path, CacheBudget(128, megabytes), tokenizer, on_gpu, on_cpu)


def round_activations(graph, dtype=ir.DataType.BFLOAT16):
    """After every node that computes, the residual stream's sums included."""
    for node in list(graph):
        if node.op_type == "MatMulNBits":
            node.attributes.add(ir.AttrInt64("accuracy_level", 0))
        for value in node.outputs if node.op_type in _ROUNDED else ():
            if uses := list(value.uses()):
                narrow = ir.node("Cast", [value], {"to": dtype})
                wide = ir.node("Cast", narrow.outputs, {"to": ir.DataType.FLOAT})
                node.append([narrow, wide])
                for user, index in uses:
                    user.replace_input_with(index, wide.outputs[0])


class Flawed:
    """A decoder whose batches, or whose logits [rows, vocabulary], are changed on their way."""

    def __init__(self, decoder, before=lambda batch: batch, after=lambda batch, logits: logits, row=HostRow):
        self._decoder, self._before, self._after, self._row = decoder, before, after, row
        self.cache, self.costs, self.forget = decoder.cache, decoder.costs, decoder.forget

    def run(self, batch):
        logits = np.array([row.whole() for row in self._decoder.run(self._before(batch))])
        return list(map(self._row, self._after(batch, logits)))


def is_step(batch):
    return all(len(chunk.token_ids) == 1 for chunk in batch)


def stale_inputs():
    """A captured graph that goes on reading the tokens that it was captured with."""
    captured = {}

    def before(batch):
        if not is_step(batch):
            return batch
        first = captured.setdefault(len(batch), batch)
        return [replace(chunk, token_ids=old.token_ids) for chunk, old in zip(batch, first, strict=True)]

    return {"before": before}


def swapped_rows():
    def after(batch, logits):
        if is_step(batch) and len(batch) > 5:
            logits[[4, 5]] = logits[[5, 4]]
        return logits

    return {"after": after}


def wrong_first_block():
    """Steps look for a long sequence's first block in the wrong place."""

    def misplaced(chunk):
        tables = {group: [b[0] + 40, *b[1:]] if len(b) > 1 else b for group, b in chunk.tables.items()}
        return replace(chunk, tables=tables)

    return {"before": lambda batch: list(map(misplaced, batch)) if is_step(batch) else batch}


def overflow():
    def after(batch, logits):
        logits[-1:, 7:8] = np.inf
        return logits

    return {"after": after}


def top_that_misses_the_best():
    class Row(HostRow):
        def top(self, count):
            return super().top(count + 1)[1:]

    return {"row": Row}
