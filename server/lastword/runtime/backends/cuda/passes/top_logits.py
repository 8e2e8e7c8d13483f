"""Has the graph sum up each row of logits, so that the row itself seldom needs to leave the GPU."""

import onnx_ir as ir

from lastword.runtime.lowering.cuda import emit

_MOST = 128  # which leaves room above a top-k of 100, for ties and penalties


def top_count(vocabulary: int) -> int:
    return min(_MOST, vocabulary)


def add_top_logits(graph: ir.Graph, vocabulary: int) -> None:
    """`top_logits` and `top_ids` are [rows, count]. `log_totals` [rows, 1] is NaN unless a row is finite."""
    logits = next(value for value in graph.outputs if value.name == "logits")
    graph.append(end := ir.node("Identity", [logits]))

    # Infinity less itself is NaN, which spreads through the softmax.
    logs = emit(end, "LogSoftmax", emit(end, "Add", logits, emit(end, "Sub", logits, logits)))
    totals = emit(end, "Sub", *(emit(end, "Slice", rows, [0], [1], [-1]) for rows in (logits, logs)))
    top = emit(end, "TopK", logits, [top_count(vocabulary)]).producer()
    assert top is not None
    top.resize_outputs(2)
    graph.remove(end, safe=True)

    floats, ids = ir.DataType.FLOAT, ir.DataType.INT64
    outputs = {
        "log_totals": (totals, floats),
        "top_logits": (top.outputs[0], floats),
        "top_ids": (top.outputs[1], ids),
    }
    for name, (value, dtype) in outputs.items():
        value.name, value.type = name, ir.TensorType(dtype)
        graph.outputs.append(value)
