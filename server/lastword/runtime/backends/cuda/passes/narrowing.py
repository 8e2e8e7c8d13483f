"""Puts a whole graph in 16 bits. Decoders take bfloat16, since their residual streams can outgrow float16."""

from collections.abc import Hashable

import onnx_ir as ir

from lastword.runtime.converted import Converted
from lastword.runtime.lowering.cuda import add_weight, emit, give_way, widen
from lastword.runtime.stored_graph import read_array, storage_of

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_ROUTERS = ("SoftmaxRouter", "SigmoidRouter")  # a small error there may pick another expert
_FLOAT_PORTS = {"GatedDeltaNet": (6, 7, 8), **dict.fromkeys(_ROUTERS, (1, 2))}
_FLOAT_STATE = ".recurrent_state"
_LARGE_BYTES = 1 << 12


def is_worth_narrowing(graph: ir.Graph) -> bool:
    """Not if its weights are float32, as was asked for, nor if it is stored with float16 activations."""
    gains = (node.inputs[-1] for node in graph if node.op_type.endswith("SimplifiedLayerNormalization"))
    types = {value.dtype for value in graph.initializers.values()}
    is_float = any(gain and gain.dtype == _FLOAT for gain in gains)
    return is_float and bool(types & {_HALF, ir.DataType.BFLOAT16, ir.DataType.UINT8})


def narrow(graph: ir.Graph, dtype: ir.DataType) -> None:
    """Caches and other inputs are narrowed too. Outputs that are no caches stay float32."""
    results = [value for value in graph.outputs if not str(value.name).startswith("present.")]
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype in (_FLOAT, _HALF) and value not in results and _FLOAT_STATE not in str(value.name):
            value.type = ir.TensorType(dtype)

    narrowed: dict[Hashable, ir.Value] = {}
    for node in list(graph):
        for port, weight in enumerate(node.inputs):
            tensor = weight.const_value if weight else None
            is_other = tensor is not None and tensor.dtype.is_floating_point() and tensor.dtype != dtype
            if tensor is not None and is_other and port not in _FLOAT_PORTS.get(node.op_type, ()):
                if (key := (storage_of(tensor), tensor.shape.numpy())) not in narrowed:
                    narrowed[key] = add_weight(node, _converted(tensor, dtype))
                node.replace_input_with(port, narrowed[key])
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = None
        if node.op_type in _ROUTERS:
            _keep_wide(node, dtype)
        elif node.op_type == "Cast" and node.attributes.get_int("to") in (_FLOAT, _HALF):
            _narrow_cast(node, dtype)
    for value in results:
        if (last := value.producer()) is not None and last.op_type != "Cast":
            widen(value, dtype)


def _converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    if tensor.nbytes < _LARGE_BYTES:
        return ir.tensor(read_array(tensor).astype(dtype.numpy()))
    return Converted([tensor], lambda rows: rows, dtype, tensor.shape.numpy())


def _narrow_cast(cast: ir.Node, dtype: ir.DataType) -> None:
    [source] = cast.inputs
    assert source is not None
    if cast.outputs[0].is_graph_output():
        return
    if source.dtype in (None, dtype):
        give_way(cast, source)
    else:
        cast.attributes.add(ir.AttrInt64("to", dtype))


def _keep_wide(router: ir.Node, dtype: ir.DataType) -> None:
    router.replace_input_with(0, emit(router, "Cast", router.inputs[0], attributes={"to": _FLOAT}))
    for wide in router.outputs:
        router.append(cast := ir.node("Cast", [None], {"to": dtype}))
        wide.replace_all_uses_with(cast.outputs[0])
        cast.replace_input_with(0, wide)
