"""LongRoPE has one pair of rotary tables for short sequences and another for long ones.

A stored graph picks between them in every run, by the tokens so far. But a long prompt needs the long pair
from its first chunk on. So the tables become inputs of the graph, and each chunk says which pair it takes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.passes.common import RemoveUnusedNodesPass

from lastword.core.errors import ModelError
from lastword.runtime.stored_graph import read_array

_ROTATING = ("GroupQueryAttention", "RotaryEmbedding")

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ShortTables:
    limit: int | None = None
    """The longest sequence that they are for. None if the graph needs only one pair."""
    in_place_of: Mapping[str, ir.TensorProtocol] = field(default_factory=dict)
    """By the name of the long table."""


@dataclass(frozen=True)
class RotaryInputs:
    limit: int | None = None
    tables: Mapping[str, tuple[ort.OrtValue, ort.OrtValue]] = field(default_factory=dict)
    """For each input, the short one and the long one."""

    def is_long(self, token_count: int) -> bool:
        return self.limit is not None and token_count > self.limit

    def bind(self, binding: ort.IOBinding, is_long: bool) -> None:
        for name, pair in self.tables.items():
            binding.bind_ortvalue_input(name, pair[is_long])


def by_tables(
    items: Sequence[Item],
    is_long: Callable[[Item], bool],
    run: Callable[[list[Item], bool], Sequence[Result]],
) -> list[Result]:
    """A run takes one pair of tables, so short items and long ones go apart. Gives the results in order."""
    kinds = list(map(is_long, items))
    results = {
        kind: iter(run([item for item, its in zip(items, kinds, strict=True) if its == kind], kind))
        for kind in set(kinds)
    }
    return [next(results[kind]) for kind in kinds]


def fix_rotary_tables(model: ir.Model, context_length: int) -> ShortTables:
    """Leaves the pair that a whole context takes as weights, and gives the short one if that is another."""
    limits, in_place_of = set(), {}
    for switch in [node for node in model.graph if node.op_type == "If"]:
        if (limit := _length_limit(switch)) is None:
            continue
        long, short = (_tables(switch, branch) for branch in ("then_branch", "else_branch"))
        if not len(long) == len(short) == len(switch.outputs):
            continue
        for output, table, short_table in zip(switch.outputs, long, short, strict=True):
            name = f"{output.name}/fixed"
            if context_length > limit:
                limits.add(limit)
                in_place_of[name] = short_table
            else:
                table = short_table
            fixed = ir.val(name, table.dtype, table.shape.numpy(), const_value=table)
            model.graph.register_initializer(fixed)
            output.replace_all_uses_with(fixed)
        _remove(switch)
        RemoveUnusedNodesPass()(model)
    if len(limits) > 1:
        raise ModelError(f"the graph changes its rotary tables at several lengths: {sorted(limits)}")
    return ShortTables(min(limits, default=None), in_place_of)


def feed_rotary_tables(graph: ir.Graph, short: ShortTables, device: str, device_id: int) -> RotaryInputs:
    """Turns the long tables into inputs. Lowering must be over, since it takes them for weights."""

    def on_device(table: ir.TensorProtocol | None) -> ort.OrtValue:
        assert table is not None
        return ort.OrtValue.ortvalue_from_numpy(read_array(table), device, device_id)

    tables = {}
    for name, short_table in short.in_place_of.items():
        value = graph.initializers.pop(name)
        tables[name] = on_device(short_table), on_device(value.const_value)
        value.const_value, value.shape = None, ir.Shape(["positions", short_table.shape.numpy()[-1]])
        graph.inputs.append(value)
    return RotaryInputs(short.limit, tables)


def _tables(switch: ir.Node, branch: str) -> list[ir.TensorProtocol]:
    outputs = switch.attributes[branch].as_graph().outputs
    return [table for table in map(_tensor_of, outputs) if table is not None]


def _length_limit(switch: ir.Node) -> int | None:
    """The `limit` of `If(length > limit)`, if nothing but rotary embedding uses the result."""
    comparison = switch.inputs[0].producer() if switch.inputs[0] else None
    if comparison is None or comparison.op_type != "Greater":
        return None
    if any(node.op_type not in _ROTATING for output in switch.outputs for node in output.consumers()):
        return None
    limit = _tensor_of(comparison.inputs[1])
    return int(read_array(limit).item()) if limit is not None and limit.size == 1 else None


def _tensor_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    node = value.producer() if value else None
    if node is not None and node.op_type == "Identity":
        return _tensor_of(node.inputs[0])
    return ir.convenience.get_const_tensor(value) if value else None


def _remove(switch: ir.Node) -> None:
    """A branch's nodes would otherwise still count as uses of the tables that were not picked."""
    assert switch.graph is not None
    for branch in switch.attributes.values():
        for node in branch.as_graph():
            node.resize_inputs(0)
    switch.graph.remove(switch, safe=True)
