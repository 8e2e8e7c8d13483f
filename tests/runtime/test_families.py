"""Every family's lowered graph against its stored one. tests/interop compares both with transformers."""

import numpy as np
import pytest

from tests.support.decoders import TOKENS, assert_near, assert_same_bits, load, logits_after, stock_logits
from tests.support.families import CASES, TINY
from tests.support.invented import build_invented
from tests.support.operators import portable

BUILDS = [(name, "int8") for name in CASES] + [(name, each) for name in TINY for each in ("int4", "fp16")]


@pytest.mark.parametrize(("name", "precision"), BUILDS)
def test_our_operators_give_the_stored_graphs_logits_and_the_same_bits_however_they_run(
    tmp_path, kernels, name, precision
):
    folder = build_invented(tmp_path, CASES[name], precision)
    loaded = load(folder, kernels, threads=3)
    assert (loaded.why_plain, loaded.reproducible) == (None, True)
    one_by_one = logits_after(loaded.decoder, TOKENS, range(1, 51))
    assert_near(one_by_one, stock_logits(folder, TOKENS), 2e-2)

    ends = np.array([3, 20, 21, 22, 50])
    plain_c = load(folder, portable(kernels), threads=1).decoder
    assert_same_bits(logits_after(plain_c, TOKENS, ends), one_by_one[ends - 1])
