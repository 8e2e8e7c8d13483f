"""`make fuzz` is not run here. This keeps its harnesses in step with the code."""

import sys

from tests.fuzz.__main__ import PARSERS
from tests.interop.tools import run
from tests.support.smollm import ROOT

_CHECK_SEEDS = """
import importlib, sys
for name in sys.argv[1:]:
    harness = importlib.import_module(f"tests.fuzz.fuzz_{name}")
    for seed in harness.seeds():
        harness.check(seed)
    print("checked", name)
"""


def test_no_seed_is_a_finding():
    """In a process of its own, since some harnesses start a server in theirs."""
    assert run(sys.executable, "-c", _CHECK_SEEDS, *PARSERS, cwd=ROOT).count("checked") == len(PARSERS) > 0
