"""What the machine's memory and arithmetic allow, and how much of each lastword gets."""

import os
import random
import subprocess
import tempfile
from pathlib import Path

from benchmarks.models import Model
from benchmarks.servers import Lastword
from lastword.bench.figures import FIRST_TOKEN, Figures
from lastword.bench.loads import LOADS, WARM_UP
from lastword.bench.remote import RemoteModel
from lastword.bench.timing import decode_rate, follow_all

READS, MULTIPLY_ADDS = "Reads, GB/s", "int16 multiply-adds, billions a second"

_FLAGS = ("-std=c11", "-O3", "-march=native", "-Werror", "-Wall", "-Wextra", "-pthread")


def machine_limits(threads: int) -> Figures:
    """Without AVX2 there is no figure for multiply-adds."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "limits"), Path(__file__).with_suffix(".c")
        subprocess.run([os.environ.get("CC", "cc"), *_FLAGS, source, "-o", program], check=True)
        rates = map(float, subprocess.check_output([program, str(threads)]).split())
    return {name: rate / 1e9 for name, rate in zip((READS, MULTIPLY_ADDS), rates, strict=True) if rate}


def our_rates(model: Model, threads: int, rng: random.Random) -> Figures:
    """Speculation is off, so that each token is one step and reads the weights once."""
    short, long = LOADS["1-stream"], LOADS["long-prompt"]
    with model.repository("off") as repository, Lastword(repository, threads) as server:
        WARM_UP.run(server, WARM_UP.write(model, rng))
        weight_bytes = RemoteModel(server.channel).describe().weight_bytes
        steps = decode_rate(follow_all(server, short.write(model, rng)))
        tokens = long.prompt_tokens / long.run(server, long.write(model, rng))[FIRST_TOKEN]
    return {
        READS: weight_bytes * model.share_read_per_token() * steps / 1e9,
        MULTIPLY_ADDS: model.multiply_adds_per_prompt_token() * tokens / 1e9,
    }
