"""Prints decode rates, and the share of the card's memory bandwidth that each stands for."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click
import grpc

from benchmarks.gpu.bandwidth import bytes_per_step, card
from benchmarks.gpu.peer import PEERS
from benchmarks.gpu.random_llama import LLAMA_8B, write_random_llama
from benchmarks.gpu.rates import TEMPERATURE, TOP_K, TOP_P, Workload
from benchmarks.servers import Lastword
from lastword.bench.figures import number, table
from lastword.bench.timing import Ask, BenchError, follow_all
from lastword.convert.pull import pull
from lastword.core.errors import ModelError
from lastword.modelfiles.layout import PRECISIONS
from lastword.runtime.devices import check_device
from lastword.system.cpus import default_threads
from lastword.v1 import models_pb2
from lastword.v1.models_pb2_grpc import ModelServiceStub

_CONFIG = 'max_batch_size: {}\nparameters {{ key: "speculation" value {{ string_value: "off" }} }}\n'
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def our_rates(
    checkpoint: Path, precision: str, device: str, workload: Workload, scratch: Path
) -> list[float]:
    """Through a server and gRPC. The build is dropped afterwards, to leave the disk to the next."""
    with tempfile.TemporaryDirectory(dir=scratch) as repository:
        pull(str(checkpoint), Path(repository, "model"), precision=precision)
        Path(repository, "model/config.pbtxt").write_text(_CONFIG.format(max(workload.streams)))
        with Lastword(Path(repository), default_threads(), device=device) as server:
            [model] = ModelServiceStub(server.channel).ListModels(models_pb2.ListModelsRequest()).models
            if model.state != models_pb2.MODEL_STATE_READY:
                raise BenchError(server.last_words())
            click.echo(server.last_words(), err=True)

            def generate(prompts: list[list[int]], tokens: int) -> None:
                asks = [Ask(ids, tokens, seed, TEMPERATURE, TOP_K, TOP_P) for seed, ids in enumerate(prompts)]
                follow_all(server, asks)

            return workload.rates(generate)


def peer_rates(
    python: str, name: str, checkpoint: Path, device: str, workload: Workload
) -> tuple[str, list[float]]:
    """Each in a process of its own, which gives the GPU's memory back."""
    with tempfile.NamedTemporaryFile() as results:
        arguments = [name, str(checkpoint), device, json.dumps(asdict(workload)), results.name]
        command = [python, "-m", "benchmarks.gpu.peer", *arguments]
        if subprocess.run(command, cwd=Path(__file__).parents[2], stdout=sys.stderr).returncode:
            raise BenchError("its output is above")
        title, rates = json.load(results)
    return title, rates


def is_installed(python: str, name: str) -> bool:
    code = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({name!r}) is None)"
    return subprocess.run([python, "-c", code]).returncode == 0


@click.command(context_settings={"show_default": True})
@click.option(
    "--checkpoint", type=_FOLDER, help="With Llama's layers. By default random, of Llama 8B's shape."
)
@click.option(
    "--precision", "precisions", type=click.Choice(PRECISIONS), multiple=True, default=["bf16", "int8"]
)
@click.option("--streams", type=click.IntRange(1, 256), multiple=True, default=[1, 8, 64])
@click.option("--prompt-tokens", type=click.IntRange(1), default=128)
@click.option("--answer-tokens", type=click.IntRange(2), default=256)
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--peer-python", default=sys.executable, help="One that has torch and transformers, or vLLM.")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="cpu only tries this out.")
@click.option("--scratch", type=_FOLDER, default="build/benchmarks/gpu", help="For weights and builds.")
def main(
    checkpoint: Path | None,
    precisions: Sequence[str],
    streams: Sequence[int],
    prompt_tokens: int,
    answer_tokens: int,
    rounds: int,
    peer_python: str,
    device: str,
    scratch: Path,
) -> None:
    """Time lastword, transformers and vLLM on one GPU. --precision and --streams may be repeated."""
    try:
        check_device(device, 0)
    except ModelError as error:
        raise click.ClickException(str(error)) from error
    scratch.mkdir(parents=True, exist_ok=True)
    if checkpoint is None and not ((checkpoint := scratch / "random-llama-8b") / "config.json").exists():
        click.echo(f"Writing 16 GB of random weights to {checkpoint}", err=True)
        write_random_llama(checkpoint, LLAMA_8B)
    config = json.loads((checkpoint / "config.json").read_bytes())
    workload = Workload(list(streams), prompt_tokens, answer_tokens, rounds, config["vocab_size"])
    name, peak = card() if device == "cuda" else ("the CPU", 0.0)

    def row(title: str, precision: str, rates: list[float]) -> list[str]:
        cells = [title]
        for count, rate in zip(streams, rates, strict=True):
            read = bytes_per_step(config, precision, count, prompt_tokens + answer_tokens / 2) * rate / count
            cells.append(f"{number(rate)} ({f'{read / peak:.0%}' if peak else f'{read / 1e9:.1f} GB/s'})")
        click.echo(": ".join(cells), err=True)
        return cells

    rows, failures = [], 0
    for side in (*precisions, *PEERS):
        try:
            if side in precisions:
                rows.append(
                    row(f"lastword, {side}", side, our_rates(checkpoint, side, device, workload, scratch))
                )
            elif is_installed(peer_python, side):
                title, rates = peer_rates(peer_python, side, checkpoint, device, workload)
                rows.append(row(title, "bf16", rates))
            else:
                click.echo(f"{side} is skipped, since {peer_python} lacks it", err=True)
        except (BenchError, ModelError, grpc.RpcError) as error:
            click.secho(f"{side} failed: {error}", fg="red", err=True)
            failures += 1
    limit = f", and the share of its {peak / 1e9:,.0f} GB/s" if peak else ""
    click.echo(f"{checkpoint.name} on {name}: tokens a second{limit}")
    click.echo(table(["Streams", *map(str, streams)], rows))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
