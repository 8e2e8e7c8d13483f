"""The benchmark of `make gpu`, on the stand-in for CUDA. Its rates there mean nothing."""

import os
import re
import sys

import pytest

from benchmarks.gpu.bandwidth import bytes_per_step
from benchmarks.gpu.random_llama import LLAMA_8B, write_random_llama
from tests.interop.standin import environment
from tests.interop.tools import attempt
from tests.support.smollm import ROOT

SMALL = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}


def test_it_prints_a_rate_for_each_count_of_streams_but_none_for_wrong_numbers(tmp_path):
    checkpoint = write_random_llama(tmp_path / "small", LLAMA_8B | SMALL)
    flags = [
        "--precision",
        "int8",
        "--streams",
        "1",
        "--streams",
        "8",
        "--answer-tokens",
        "64",
        "--rounds",
        "1",
    ]
    command = (
        sys.executable,
        "-m",
        "benchmarks.gpu",
        "--checkpoint",
        checkpoint,
        "--scratch",
        tmp_path,
        *flags,
    )

    unchecked = attempt(*command, cwd=ROOT, env=os.environ | environment() | {"LASTWORD_SELF_CHECK": "off"})
    assert unchecked.returncode == 0, unchecked.stderr
    assert re.search(
        r"small on the stand-in: .*\n.*\n.*\n\| lastword, int8( +\| \S+ \(\S+%\)){2}", unchecked.stdout
    )

    checked = attempt(*command, cwd=ROOT, env=os.environ | environment())
    assert (checked.returncode, "lastword, int8" in checked.stdout) == (1, False)
    assert "failed the self-check" in checked.stderr


def test_a_step_of_llama_8b_reads_all_its_published_weights_but_the_embedding():
    weights, cache_of_a_token = 8_030_261_248 - 525_336_576, 128 << 10
    expected = 2 * weights + 64 * 1000 * cache_of_a_token
    assert bytes_per_step(LLAMA_8B, "fp16", 64, 1000) == pytest.approx(expected, rel=1e-4)
