"""Our own declarations of ONNX Runtime's C API, against its real header."""

import re

from tests.interop.tools import conda, run
from tests.support.smollm import ROOT

OURS = ROOT / "server/lastword/kernels/ort/api.h"
TYPES = ["FLOAT", "UINT8", "INT16", "INT32", "INT64"]
CONSTANTS = ["ORT_INVALID_ARGUMENT", "INPUT_OUTPUT_REQUIRED", "INPUT_OUTPUT_OPTIONAL", "OrtMemTypeDefault"]


def evaluate(header, expressions, folder):
    prints = "".join(f'printf("%zu\\n", (size_t)({expression}));' for expression in expressions)
    source = f'#include <stdio.h>\n#include <stddef.h>\n#include "{header}"\nint main(void) {{ {prints} }}'
    run("cc", "-x", "c", "-", "-o", folder / "print", input=source)
    return [int(line) for line in run(folder / "print").split()]


def test_every_entry_that_we_declare_is_in_its_real_slot(tmp_path):
    real = next(conda("ort-headers", "--no-deps", "onnxruntime-cpp=1.24").rglob("onnxruntime_c_api.h"))
    expressions = list(CONSTANTS)
    for before, body, after in re.findall(r"struct (\w*) ?\{(.*?)\n\} ?(\w*);", OURS.read_text(), re.DOTALL):
        expressions += [f"offsetof({before or after}, {name})" for name in re.findall(r"\(\*(\w+)\)", body)]
    assert len(expressions) > 25

    prefixed = [f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{name}" for name in TYPES]
    assert evaluate(OURS, expressions + TYPES, tmp_path) == evaluate(real, expressions + prefixed, tmp_path)
    ours, theirs = (evaluate(header, ["sizeof(OrtCustomOp)"], tmp_path) for header in (OURS, real))
    assert ours == theirs
