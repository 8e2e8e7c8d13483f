"""How a token's cost and the cache's size grow with depth, beside what the architecture requires."""

import ctypes
import mmap
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import ml_dtypes
import numpy as np
import onnxruntime as ort

from benchmarks.models import MODELS_OPTION
from benchmarks.shapes import SHAPES, VOCABULARY, Config, required
from lastword.bench.figures import number, spread, table
from lastword.convert.pull import pull
from lastword.core.requests import Request
from lastword.engine.cache.layout import total_bytes
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from lastword.kernels import installed_kernels
from lastword.modelfiles.layout import versions_in
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import load_decoder
from lastword.runtime.stored_graph import read_graph
from lastword.system.cpus import default_threads
from tests.support.invented import write_invented

DEPTHS = (1000, 10_000)
_ANSWER_TOKENS = 32
_TIMED_PROMPT_TOKENS = 256


@dataclass(frozen=True)
class Measured:
    prompt_seconds: float
    """For each of the prompt's last tokens."""
    decode_seconds: float
    held_bytes: int
    """The most that the sequence kept from others while it decoded."""
    resident_bytes: int
    """All of the cache that was ever touched, which includes what stays for the next turn."""


def build(config: Config, folder: Path) -> Path:
    """Gives the version's folder."""
    with tempfile.TemporaryDirectory() as scratch:
        return pull(str(write_invented(Path(scratch, "source"), config, ml_dtypes.bfloat16)), folder)


def resident_bytes(pool: ort.OrtValue) -> int:
    size = pool.tensor_size_in_bytes()
    pages = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    if ctypes.CDLL(None).mincore(ctypes.c_void_p(pool.data_ptr()), ctypes.c_size_t(size), pages.ctypes):
        raise OSError("mincore failed")
    return int((pages & 1).sum()) * mmap.PAGESIZE


def steps_of(engine: Engine) -> Iterator[tuple[int, float]]:
    """Runs each step, and gives its tokens and its seconds."""
    while not engine.is_idle:
        began = time.perf_counter()
        plan, _ = engine.plan()
        engine.run(plan)
        yield sum(plan.token_counts.values()), time.perf_counter() - began


def measure(version: Path, depth: int, threads: int) -> Measured:
    """One request on a new engine, without speculation."""
    context = max(DEPTHS) + _ANSWER_TOKENS
    loaded = load_decoder(
        version / "model.onnx", CacheBudget(context), threads=threads, kernels=installed_kernels()
    )
    if loaded.why_plain:
        raise click.ClickException(f"{version} runs on the plain decoder: {loaded.why_plain}")
    block_bytes = loaded.signature.block_bytes(loaded.decoder.cache.block_tokens)
    engine = Engine(loaded.decoder, lambda token_id: b"a", Limits(context, max_sequences=1))
    engine.add(Request(tuple(random.Random(0).choices(range(VOCABULARY), k=depth)), _ANSWER_TOKENS))
    prompt, decode, held = [], [], 0
    for tokens, seconds in steps_of(engine):
        if len(prompt) < depth:
            prompt += [seconds / tokens] * tokens
        else:
            decode.append(seconds)
            held = max(held, total_bytes(engine.blocks_in_use, block_bytes))
    resident = sum(map(resident_bytes, loaded.decoder.pools))
    prompt_seconds = statistics.mean(prompt[-_TIMED_PROMPT_TOKENS:])
    return Measured(prompt_seconds, statistics.median(decode), held, resident)


def stored_bytes(version: Path, *roles: str) -> int:
    stored = read_graph(version / "model.onnx").graph.initializers
    return sum(value.const_value.nbytes for name, value in stored.items() if name.endswith(roles))


def rows_of(config: Config, version: Path, rounds: Sequence[Sequence[Measured]]) -> Iterator[tuple[str, ...]]:
    """An int8 level is a byte, and a multiply-add. No prompt token but the last runs the last MLP."""
    needs = [required(config, depth) for depth in DEPTHS]
    weights = stored_bytes(version, ".levels", ".scales")
    in_prefill = stored_bytes(version, ".levels") - 3 * config["hidden_size"] * config["intermediate_size"]
    rows = {
        "A decode token, ms": [[1e3 * one.decode_seconds for one in pair] for pair in rounds],
        "Reads that it requires, MB": [[(weights + need.cache_bytes) / 1e6 for need in needs]],
        "A prompt token, ms": [[1e3 * one.prompt_seconds for one in pair] for pair in rounds],
        "Multiply-adds that it requires, millions": [[(in_prefill + n.multiply_adds) / 1e6 for n in needs]],
        "Cache held, MB": [[one.held_bytes / 1e6 for one in rounds[0]]],
        "Cache resident, MB": [[one.resident_bytes / 1e6 for one in rounds[0]]],
        "Cache required, MB": [[need.cache_bytes / 1e6 for need in needs]],
    }
    for title, pairs in rows.items():
        growth = statistics.median(deep / shallow for shallow, deep in pairs)
        yield title, *map(spread, zip(*pairs, strict=True)), number(growth)


@click.command(context_settings={"show_default": True})
@click.option("--shape", "shapes", type=click.Choice(SHAPES), multiple=True, default=list(SHAPES))
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@MODELS_OPTION
def main(shapes: Sequence[str], rounds: int, threads: int, models: Path) -> None:
    """Measure random models of real width at two depths. --shape may be repeated."""
    for name in shapes:
        version = models / name / "1" if versions_in(models / name) else build(SHAPES[name], models / name)
        measured = [[measure(version, depth, threads) for depth in DEPTHS] for _ in range(rounds)]
        header = (name, *(f"At {depth:,} tokens" for depth in DEPTHS), "Growth")
        click.echo(table(header, list(rows_of(SHAPES[name], version, measured))) + "\n")


if __name__ == "__main__":
    main()
