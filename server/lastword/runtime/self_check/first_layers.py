"""Cuts a stored decoder down to its first layers and the start of its vocabulary.

The result predicts nothing, but it runs each kind of kernel that the whole does, on real weights.
"""

from collections.abc import Hashable, Iterable

import onnx_ir as ir

from lastword.runtime.lowering.accepted import is_fixed
from lastword.runtime.signature import read_signature

# With the number of terms that each sums. Its gain comes after them.
_NORMS = {"SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}
_WORDS, _TILE = 4096, 256  # a cut head keeps its width's remainder, by which kernels are chosen
_LEAST_LAYERS = 2  # the first alone attends too little for a fault in its cache to show


def keep_first_layers(model: ir.Model) -> bool:
    """Keeps as few as hold a layer of each kind. Gives False if it finds no norm to cut at."""
    graph, pasts = model.graph, read_signature(model).pasts
    past_names = {past.input_name for past in pasts}
    nodes = list(graph)
    stateful = [node for node in nodes if any(value and value.name in past_names for value in node.inputs)]
    norms = [node for node in nodes if node.op_type in _NORMS]
    if not norms:
        return False

    firsts: dict[Hashable, int] = {}
    for index, node in enumerate(nodes):
        if node in stateful:
            firsts.setdefault((node.op_type, repr(node.attributes)), index)
        elif "MoE" in node.op_type:
            firsts.setdefault(node.op_type, index)
    places = list(map(nodes.index, stateful))
    enough = max(*firsts.values(), *places[:_LEAST_LAYERS])
    if not (later := [index for index in places if index > enough]):
        return True

    # The norm that the next layer starts with has the stream, which the last norm then takes.
    last, kept = norms[-1], set(nodes[enough : later[0]])
    starts = [norm for norm in norms if norm in kept and _gain_shape(norm) == _gain_shape(last)]
    if not starts:
        return False
    terms = [value for value in starts[-1].inputs if not is_fixed(value)]
    for index in range(_NORMS[last.op_type]):
        last.replace_input_with(index, terms[index % len(terms)])

    needed = _ancestors(value for value in graph.outputs if value.name == "logits")
    graph.outputs[:] = [value for value in graph.outputs if value.producer() in needed]
    graph.remove([node for node in nodes if node not in needed], safe=True)
    graph.inputs[:] = [value for value in graph.inputs if value.uses()]
    for name in [name for name, value in graph.initializers.items() if not value.uses()]:
        del graph.initializers[name]
    return True


def keep_first_words(model: ir.Model) -> None:
    """Tables and the head can outweigh several layers. Only ours are known to have a row for each word."""
    graph, vocabulary = model.graph, read_signature(model).vocabulary
    words = _WORDS + vocabulary % _TILE
    sized = {
        value: value.const_value for value in graph.initializers.values() if vocabulary in (value.shape or ())
    }
    is_also_a_width = any(node.attributes.get_int("K") == vocabulary for node in graph)
    if model.producer_name != "lastword" or vocabulary <= words or is_also_a_width:
        return
    if not all(tensor is not None and tensor.shape[0] == vocabulary for tensor in sized.values()):
        return
    for value, tensor in sized.items():
        assert isinstance(tensor, ir.ExternalTensor)
        value.shape = ir.Shape([words, *tensor.shape[1:]])
        place = tensor.location, tensor.offset, tensor.nbytes // vocabulary * words
        value.const_value = ir.ExternalTensor(
            *place, tensor.dtype, shape=value.shape.copy(), name=str(value.name), base_dir=tensor.base_dir
        )
    for node in graph:
        if node.attributes.get_int("N") == vocabulary:
            node.attributes.add(ir.AttrInt64("N", words))
    for value in graph.outputs:
        if value.name == "logits" and value.shape:
            value.shape = ir.Shape([*value.shape[:-1], words])


def _gain_shape(norm: ir.Node) -> ir.Shape | None:
    gain = norm.inputs[_NORMS[norm.op_type]]
    return gain.shape if gain else None


def _ancestors(values: Iterable[ir.Value]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    waiting = [node for value in values if (node := value.producer()) is not None]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.predecessors()
    return found
