"""FP8 and MXFP4 against transformers' own dequantisers, with every byte that each can hold."""

import numpy as np
from safetensors.numpy import load_file

from lastword.convert.sources import Folder
from lastword.convert.sources.checkpoint import Checkpoint
from tests.interop.tools import run, torch_python
from tests.support.encoders import write_json

WRITE = """
import torch
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

torch.manual_seed(0)
blocks = torch.randint(256, (3, 40, 5, 16), dtype=torch.uint8)
scales = torch.randint(90, 150, (3, 40, 5), dtype=torch.uint8)
stored = {"experts_blocks": blocks, "experts_scales": scales}
plain = {"experts": convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)}

shapes = {
    "per_tensor": ((48, 64), ()),
    "per_row": ((48, 64), (48, 1)),
    "per_block": ((48, 64), (3, 2)),
    "stacked": ((3, 48, 64), (3, 3, 2)),
    "per_expert": ((3, 48, 64), (3, 1, 1)),
}
for name, (shape, grid) in shapes.items():
    bits = torch.randint(127, shape) + 128 * torch.randint(2, shape)  # all but NaN
    weights, scales = bits.to(torch.uint8).view(torch.float8_e4m3fn), torch.rand(grid).bfloat16()
    stored |= {f"{name}.weight": weights, f"{name}.weight_scale_inv": scales}
    plain[f"{name}.weight"] = Fp8Dequantize(None)._dequantize_one(weights, scales, torch.float32)
save_file(stored, "model.safetensors")
save_file(plain, "plain.safetensors")
"""


def test_quantised_weights_read_as_in_transformers(tmp_path):
    write_json(tmp_path / "config.json", {"quantization_config": {"weight_block_size": [16, 32]}})
    run(torch_python(), "-c", WRITE, cwd=tmp_path)
    checkpoint = Checkpoint(Folder(tmp_path))
    for name, expected in load_file(tmp_path / "plain.safetensors").items():
        ours = np.concatenate(list(checkpoint.pieces(name, *expected.shape, rows=2)))
        np.testing.assert_array_equal(ours, expected, err_msg=name)
    checkpoint.check_all_read()
