"""Runs one of our operators alone."""

import dataclasses

import numpy as np
import onnx_ir as ir

from lastword.runtime.session import open_session

STALE = np.int16(32767)
"""The worst that a cache can be full of: as a level it is the largest, and as a scale it is NaN."""


def portable(kernels):
    return dataclasses.replace(kernels, chosen="portable")


def operator_session(kernels, op_type, inputs, output_types, /, *, threads=2, **attributes):
    """`inputs` maps names to example arrays, or to None for an optional input that is left out."""
    values = [
        None if array is None else ir.val(name, ir.DataType.from_numpy(array.dtype))
        for name, array in inputs.items()
    ]
    outputs = [
        ir.val(f"out{index}", ir.DataType.from_numpy(np.dtype(kind)))
        for index, kind in enumerate(output_types)
    ]
    attributes = {"instruction_set": kernels.instruction_set} | attributes
    node = ir.node(op_type, values, attributes, domain="lastword", outputs=outputs)
    graph = ir.Graph(
        [*filter(None, values)], outputs, nodes=[node], name="test", opset_imports={"": 21, "lastword": 1}
    )
    # Without the arena each tensor is an allocation of its own, so the sanitizer sees an overrun.
    return open_session(
        ir.Model(graph, ir_version=10), ".", threads=threads, library=kernels.library, arena=False
    )


def run_operator(kernels, op_type, inputs, /, **options):
    given = {name: array for name, array in inputs.items() if array is not None}
    return operator_session(kernels, op_type, inputs, [np.float32], **options).run(None, given)[0]


def installed_schema(op_type):
    """As the installed ONNX Runtime defines one of its own operators."""
    # Imported this late so that lastword.runtime has turned its telemetry off.
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return next(schema for schema in get_all_operator_schema() if schema.name == op_type)
