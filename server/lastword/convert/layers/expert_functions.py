"""What stock MoE and QMoE lack on a CPU, as ONNX functions that the stored graph carries with it.

ONNX Runtime runs their bodies. Lowering knows them by name, so a name's meaning must never change.
"""

import onnx.parser
import onnx_ir as ir

# MoE picks the k largest `scores` [tokens, experts], and weights those experts by their softmax. So a router
# gives the logs of the shares, and the `totals` [..., 1] by which the result must then be multiplied.
_SOFTMAX_ROUTER = """
SoftmaxRouter <k, normalized> (x, weights, bias) => (scores, totals) {
    k = Constant <value_int: int = @k> ()
    normalized = Constant <value_int: int = @normalized> ()
    last = Constant <value_ints = [-1]> ()
    one = Constant <value_float = 1.0> ()

    columns = Transpose (weights)
    products = MatMul (x, columns)
    logits = Add (products, bias)
    scores = Flatten <axis = -1> (logits)

    shares = Softmax (logits)
    count = Reshape (k, last)
    best, chosen = TopK (shares, count)
    sums = ReduceSum (best, last)
    is_normalized = Cast <to = 9> (normalized)
    totals = Where (is_normalized, one, sums)
}"""

_SIGMOID_ROUTER = """
SigmoidRouter <k, normalized> (x, weights, bias) => (scores, totals) {
    k = Constant <value_int: int = @k> ()
    normalized = Constant <value_int: int = @normalized> ()
    last = Constant <value_ints = [-1]> ()
    epsilon = Constant <value_float = 1e-6> ()
    least = Constant <value_float = 1e-20> ()

    columns = Transpose (weights)
    logits = MatMul (x, columns)
    shares = Sigmoid (logits)
    biased = Add (shares, bias)
    count = Reshape (k, last)
    best_biased, chosen = TopK (biased, count)
    best = GatherElements <axis = -1> (shares, chosen)

    positive = Max (best, least)
    logs = Log (positive)
    shape = Shape (logits)
    never = ConstantOfShape <value = float[1] {-10000.0}> (shape)
    placed = ScatterElements <axis = -1> (never, chosen, logs)
    scores = Flatten <axis = -1> (placed)

    sums = ReduceSum (best, last)
    divisors = Add (sums, epsilon)
    normalized_sums = Div (sums, divisors)
    is_normalized = Cast <to = 9> (normalized)
    totals = Where (is_normalized, normalized_sums, sums)
}"""

# Each chosen expert in turn takes the rows that chose it. READ stands for the lines that give its weights.
_GELU_BODY = """ {
    k = Constant <value_int: int = @k> ()
    last = Constant <value_ints = [-1]> ()
    count = Reshape (k, last)
    best, chosen = TopK (scores, count)
    shares = Softmax (best)
    used = Unique (chosen)
    turns = Size (used)

    rows = Flatten <axis = -1> (x)
    rows_shape = Shape (rows)
    zeros = ConstantOfShape (rows_shape)
    mixed = Loop (turns, , zeros) <body = turn (int64 index, bool going, float[] before)
                                           => (bool still_going, float[] after) {
        still_going = Identity (going)
        expert = Gather (used, index)
        READ

        is_visit = Equal (chosen, expert)
        coordinates = NonZero (is_visit)
        visits = Transpose (coordinates)
        visitors, ranks = Split <axis = 1, num_outputs = 2> (visits)
        inputs = GatherND (rows, visitors)

        pairs = Gemm <transB = 1> (inputs, its_gate_up)
        pair_shape = Constant <value_ints = [0, -1, 2]> ()
        paired = Reshape (pairs, pair_shape)
        gate, up = Split <axis = 2, num_outputs = 2> (paired)
        activated = Gelu <approximate = "tanh"> (gate)
        gated = Mul (activated, up)
        hidden = Flatten (gated)
        results = Gemm <transB = 1> (hidden, its_down)

        its_shares = GatherND (shares, visits)
        share_column = Unsqueeze (its_shares, last)
        weighted = Mul (results, share_column)
        after = ScatterND <reduction = "add"> (before, visitors, weighted)
    }>
    shape = Shape (x)
    y = Reshape <allowzero = 1> (mixed, shape)
}"""

# These two take the inputs and attributes of MoE and QMoE, with "geglu", which those have only on CUDA.
_GELU_MOE = """
GeluMoE <k, normalize_routing_weights, activation_type, swiglu_fusion> (
    x, scores, gate_up, no_bias, down, no_down_bias
) => (y)"""
_GELU_QMOE = """
GeluQMoE <k, normalize_routing_weights, activation_type, swiglu_fusion,
          expert_weight_bits, block_size, weights_prepacked> (
    x, scores, gate_up, gate_up_scales, no_bias, down, down_scales, no_down_bias,
    no_third, no_third_scales, no_third_bias, gate_up_zero_points, down_zero_points
) => (y)"""

_GATHER = "its_{0} = Gather ({0}, expert)"
_DEQUANTIZE = """its_{0} = com.microsoft.GatherBlockQuantized
    <quantize_axis = 2, bits: int = @expert_weight_bits, block_size: int = @block_size>"""


def router_function(*, is_sigmoid: bool) -> ir.Function:
    return _parse(_SIGMOID_ROUTER if is_sigmoid else _SOFTMAX_ROUTER)


def gelu_function(bits: int | None) -> ir.Function:
    """For weights of 8 bits, of 4 with zero points, or of floats."""
    head, read = {
        None: (_GELU_MOE, _GATHER),
        8: (_GELU_QMOE, _DEQUANTIZE + "({0}, expert, {0}_scales)"),
        4: (_GELU_QMOE, _DEQUANTIZE + "({0}, expert, {0}_scales, {0}_zero_points)"),
    }[bits]
    return _parse(head + _GELU_BODY.replace("READ", f"{read.format('gate_up')} {read.format('down')}"))


def _parse(text: str) -> ir.Function:
    header = '<domain: "lastword.functions", opset_import: ["" : 21, "com.microsoft" : 1]>'
    return ir.serde.deserialize_function(onnx.parser.parse_function(header + text))
