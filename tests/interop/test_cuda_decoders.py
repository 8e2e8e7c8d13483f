"""What decoders ask of a GPU, on the stand-in. It computes nothing: tests/runtime checks the numbers."""

import pytest

from lastword.engine.generate.decoder import Chunk
from tests.interop.standin import standin_process, tracing
from tests.support.decoders import TOKENS, build, in_blocks, load


@pytest.fixture(scope="module")
def on_standin():
    with standin_process() as call:
        yield call


def trace_a_prompt(folder):
    decoder = load(folder, None, device="cuda").decoder
    with tracing() as trace:
        decoder.run([Chunk("a", 0, TOKENS, in_blocks(decoder, range(1)), 1)])
    return trace


def test_a_prompt_runs_on_the_gpu(on_standin, tmp_path):
    trace = on_standin(trace_a_prompt, build(tmp_path, "fp16", head_dim=64))
    assert any("flash" in launch for launch in trace.launches)
