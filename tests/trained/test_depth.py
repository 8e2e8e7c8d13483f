"""The cache of a random Qwen3.5 and Gemma 4, at real widths and depths."""

import pytest

from benchmarks import depth
from benchmarks.shapes import SHAPES, required
from lastword.system.cpus import default_threads

PADDING = 1.1  # for each head's scale, part-filled blocks and the answer
STATES = 5  # the one that a step reads, the one that it writes, and snapshots


@pytest.mark.parametrize("name", SHAPES)
def test_the_cache_grows_only_as_the_architecture_requires(tmp_path, name):
    version = depth.build(SHAPES[name], tmp_path / "model")
    shallow, deep = (depth.measure(version, tokens, default_threads()) for tokens in depth.DEPTHS)
    least, most = (required(SHAPES[name], tokens).cache_bytes for tokens in depth.DEPTHS)
    print(f"\n{name}: {shallow} and {deep}, where {least} and {most} bytes are required")
    assert least <= shallow.held_bytes <= PADDING * least
    assert most <= deep.held_bytes <= PADDING * most
    assert deep.held_bytes <= deep.resident_bytes
    assert deep.resident_bytes - shallow.resident_bytes <= PADDING * (most - least)
    assert shallow.resident_bytes <= STATES * least
