"""Runs one harness under atheris. Usage: python -m tests.fuzz.runner NAME CORPUS [LIBFUZZER_FLAG...]

A harness has `seeds()`, which gives inputs as text, `check(text)`, which raises for a finding, and `WORDS`,
which are worth putting into an input. An input that is JSON is mostly changed value by value.
"""

import hashlib
import importlib
import random
import sys
from pathlib import Path

import atheris

from tests.fuzz.mutations import mutated
from tests.support.smollm import ROOT

_FUZZED = ("app.key_lines", "core", "http", "requests", "rpc.triton", "rpc.wire", "text")


def _other_modules():
    """Their coverage would only slow the search, and lead it astray."""
    for path in (ROOT / "server/lastword").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT / "server/lastword").with_suffix("").parts)
        if "_pb2" in name or not name.startswith(_FUZZED):
            yield f"lastword.{name}".removesuffix(".__init__")


def main(name, corpus, *flags):
    with atheris.instrument_imports(include=["lastword"], exclude=[*_other_modules()]):
        harness = importlib.import_module(f"tests.fuzz.fuzz_{name}")
        seeds = [seed.encode() for seed in harness.seeds()]
        harness.check(seeds[0].decode())  # the server imports much only when it is needed
    for seed in seeds if Path(corpus).is_dir() else ():
        Path(corpus, hashlib.sha256(seed).hexdigest()[:40]).write_bytes(seed)

    def mutate(data, most, seed):
        if (rng := random.Random(seed)).random() < 0.2:
            return atheris.Mutate(data, most)
        return mutated(data.decode(errors="replace"), harness.WORDS, rng).encode(errors="replace")[:most]

    def check(data):
        harness.check(data.decode(errors="replace"))

    atheris.Setup([sys.argv[0], corpus, *flags], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
