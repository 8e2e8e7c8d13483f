"""The encoders that are tried on CUDA: with stock kernels in its place, on its stand-in, and on a GPU."""

from unittest import mock

import numpy as np
import onnx_ir as ir

from lastword.convert.pull import pull
from lastword.runtime import encoder
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from tests.support.encoder_tensors import SHAPES, write_encoder

BUILDS = [
    *((family, "states", "int8") for family in SHAPES),
    *(("bert", head, "int8") for head in ("text", "token", "vocabulary")),
    *(("bert", "states", precision) for precision in ("fp16", "fp32")),
    ("modernbert", "text", "fp16"),
    ("modernbert", "vocabulary", "fp32"),
    ("mpnet", "text", "fp16"),
]
# One is longer than a window, and some hold RoBERTa's padding id.
TEXTS = [np.random.default_rng(length).integers(0, 16, length).tolist() for length in (5, 150, 1, 32, 17)]
TYPES = [[index >= len(text) // 2 for index in range(len(text))] for text in TEXTS]

# It takes its inputs as ONNX Runtime's schema describes them, and so fails on wrong offsets or starts.
_PADDED_ATTENTION = """
<ir_version: 10, opset_import: ["": 21]> nothing () => () {}
<domain: "test", opset_import: ["": 21, "com.microsoft": 1]>
PackedMultiHeadAttention <num_heads, scale> (q, k, v, bias, offsets, starts, attention_bias) => (y) {
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    last = Constant <value_ints = [-1]> ()
    end = Constant <value_ints = [99999]> ()
    tokens = Shape <end = 1> (q)
    flat = Reshape(offsets, last)
    places = Shape(flat)
    in_order, inverse = TopK <largest = 0> (flat, places)
    wrapped = Mod(inverse, tokens)
    shape = Shape(offsets)
    rows = Reshape(wrapped, shape)
    padded_q = Gather(q, rows)
    padded_k = Gather(k, rows)
    padded_v = Gather(v, rows)
    begins = Slice(starts, zero, last)
    ends = Slice(starts, one, end)
    lengths = Sub(ends, begins)
    padded = com.microsoft.MultiHeadAttention <num_heads: int = @num_heads, scale: float = @scale>
        (padded_q, padded_k, padded_v, bias, lengths, attention_bias)
    joined = Flatten <axis = 2> (padded)
    real = Slice(flat, zero, tokens)
    y = Gather(joined, real)
}"""


def open_with_stock_attention(model, folder, **options):
    """In place of `open_session`, for the CPU, which has no packed attention."""
    [function] = ir.from_onnx_text(_PADDED_ATTENTION).functions.values()
    model.functions[function.identifier()], model.graph.opset_imports["test"] = function, 1
    for node in model.graph:
        if node.op_type == function.name:
            node.domain = "test"
    return open_session(model, folder, **options)


def build_encoder(tmp_path, family, head="states", precision="int8"):
    source = write_encoder(tmp_path / "source", family, head)
    return pull(str(source), tmp_path / "model", precision=precision)


def stored_outputs(folder):
    """For TEXTS and TYPES, from the stored graph on stock kernels at their most exact."""
    model = read_graph(folder / "model.onnx")
    for node in model.graph:
        if node.op_type == "MatMulNBits":
            node.attributes.add(ir.AttrInt64("accuracy_level", 0))
    with mock.patch.object(encoder, "read_graph", return_value=model):
        return encoder.GraphEncoder(folder / "model.onnx", threads=1).run_pairs(TEXTS, TYPES)
