import subprocess
import sys

import psutil

from tests.support.server import Server


def test_weights_are_held_once_and_the_cache_is_touched_only_as_it_is_used(smollm_int8, tmp_path):
    def resident(server):
        return psutil.Process(server.process.pid).memory_info().rss

    (tmp_path / "empty").mkdir()
    with (
        Server("--model-repository", tmp_path) as bare,
        Server("--model-repository", smollm_int8.parents[1]) as server,
    ):
        idle = resident(server)
        assert idle - resident(bare) < 1.5 * (smollm_int8 / "model.onnx.data").stat().st_size

        server.generate(prompt_token_ids=range(256), max_tokens=1)  # sizes the buffers of a step
        before = resident(server)
        server.generate(prompt_token_ids=range(1, 513), max_tokens=1)
        bytes_per_token = 30 * 2 * 3 * (64 * 2 + 4)  # layers, keys and values, heads, levels and their scale
        assert 0.9 < (resident(server) - before) / (512 * bytes_per_token) < 1.5
        assert resident(server) - idle < 64 << 20, "of a pool of 1 GiB"


def test_a_server_imports_only_what_it_needs_but_sympy_still_works():
    program = """if True:
        import sys, lastword.cli.serve, lastword.app.serve, onnx_ir
        assert not {"sympy", "huggingface_hub", "safetensors", "lastword.bench"} & set(sys.modules)
        assert (onnx_ir.SymbolicDim("max(n, 3)") + 1).evaluate({"n": 7}) == 8
    """
    subprocess.run([sys.executable, "-c", program], check=True)
