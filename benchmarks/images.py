"""How soon SmolVLM-256M begins to answer about a photo, beside transformers, and what that costs others."""

import itertools
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks.models import MODELS_OPTION
from benchmarks.servers import Lastword
from lastword.bench.figures import spread, table
from lastword.bench.timing import BenchError
from lastword.convert.pull import pull
from lastword.modelfiles.layout import versions_in
from lastword.system.cpus import default_threads
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

HUB_ID = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = ("What is in this picture?", "Which colours does it have?")
_WATCHED_SECONDS = 4


def write_photo(path: Path, seed: int, size: tuple[int, int] = (4032, 3024)) -> Path:
    """Blurred noise, so that no two tiles are alike and none is computed only once."""
    noise = np.random.default_rng(seed).integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
    Image.fromarray(noise).resize(size).save(path, quality=85)
    return path


def ask(server: Lastword, question: str, photo: Path | None = None, tokens: int = 1) -> Any:
    parts: list[Any] = [{"image": {"data": photo.read_bytes()}}] if photo else []
    message = pb.Message(role="user", parts=[*parts, {"text": question}])
    request = pb.GenerateRequest(messages=[message], max_tokens=tokens, min_tokens=tokens)
    return InferenceServiceStub(server.channel).Generate(request)


def first_token_seconds(server: Lastword, question: str, photo: Path) -> float:
    began = time.perf_counter()
    if not any(response.delta.token_ids for response in ask(server, question, photo)):
        raise BenchError("the answer had no token")
    return time.perf_counter() - began


def longest_gap(server: Lastword, photo: Path) -> float:
    """Between the deltas of another answer, while the photo is decoded and its first tiles go through."""
    talking = ask(server, "Tell me a long story.", tokens=4000)
    deltas = (time.perf_counter() for response in talking if response.delta.token_ids)
    began, looking = next(deltas), ask(server, QUESTIONS[0], photo)
    times = [began, *itertools.takewhile(lambda now: now < began + _WATCHED_SECONDS, deltas)]
    looking.cancel()
    talking.cancel()
    return max(np.diff(times), default=_WATCHED_SECONDS)


@contextmanager
def transformers(python: Path, threads: int) -> Iterator[Callable[[str, Path], float]]:
    script = Path(__file__).parent / "peers/transformers_images.py"
    command = [str(python), str(script), HUB_ID, str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def reply() -> str:
            if not (line := process.stdout and process.stdout.readline()):
                raise BenchError("transformers failed")
            return line

        def seconds(question: str, photo: Path) -> float:
            print(json.dumps([str(photo), question]), file=process.stdin, flush=True)
            return float(reply())

        reply()
        yield seconds


@click.command(context_settings={"show_default": True})
@click.argument("python", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@MODELS_OPTION
def main(python: Path, rounds: int, threads: int, models: Path) -> None:
    """PYTHON has torch, transformers and Pillow. Each round takes a new 12-megapixel JPEG."""
    if not versions_in(folder := models / "smolvlm"):
        pull(HUB_ID, folder)
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        Path(root, "models/smolvlm").mkdir(parents=True)
        Path(root, "models/smolvlm/1").symlink_to(folder / str(max(versions_in(folder))))
        with Lastword(Path(root, "models"), threads) as server, transformers(python, threads) as peer:
            for seed in range(rounds):
                photo = write_photo(Path(root, "photo.jpg"), seed)
                first, second = (first_token_seconds(server, question, photo) for question in QUESTIONS)
                theirs = peer(QUESTIONS[0], photo)
                figures["lastword, first token, s"].append(first)
                figures["transformers, first token, s"].append(theirs)
                figures["Ratio"].append(theirs / first)
                figures["A second question, first token, ms"].append(1000 * second)
                figures["Of the first, %"].append(100 * second / first)
            gap = longest_gap(server, write_photo(Path(root, "photo.jpg"), rounds))
            figures["Longest gap in another answer, ms"].append(1000 * gap)
    click.echo(table(["Figure", "Median (range)"], ([name, spread(each)] for name, each in figures.items())))


if __name__ == "__main__":
    main()
