"""Runs the loads on lastword and its peers in turn, on the same weights, threads and prompts."""

import http.client
import random
import secrets
import shlex
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click
import grpc

from benchmarks import report
from benchmarks.limits import machine_limits, our_rates
from benchmarks.models import MODELS_OPTION, Model
from benchmarks.peers import GGUF_TYPES, SIZES, USUAL_SIZES, Peers
from benchmarks.results import LIMITS, MACHINE, Result
from benchmarks.sides import SIDES, Setup, Side, can_run
from lastword.bench.figures import number
from lastword.bench.loads import LOADS, USUAL_LOADS
from lastword.bench.timing import BenchError
from lastword.system.cpus import default_threads

_FAILURES = (BenchError, OSError, grpc.RpcError, http.client.HTTPException)


def run_loads(setup: Setup, sides: Sequence[Side], loads: Sequence[str], seed: str) -> Iterator[Result]:
    """A side that fails gives a result with no figures, and the others go on."""
    for name in loads:
        asks = LOADS[name].write(setup.model, random.Random(f"{seed} {name}"))
        for side in sides:
            try:
                figures = side.measure(name, asks)
            except _FAILURES as error:
                click.secho(f"{side.name} failed on {name}: {error}", fg="red", err=True)
                side.close()
                figures = {}
            yield Result(setup.title, seed, name, side.name, figures, side.flags)


def run_rounds(
    setup: Setup, names: Sequence[str], loads: Sequence[str], rounds: int, limits: bool
) -> Iterator[Result]:
    with ExitStack() as stack:
        sides = [stack.enter_context(closing(Side(name, setup))) for name in dict.fromkeys(names)]
        for _ in range(rounds):
            seed = secrets.token_hex(4)
            yield from run_loads(setup, sides, loads, seed)
            if limits:
                yield Result(setup.title, seed, LIMITS, MACHINE, machine_limits(setup.threads))
                ours = our_rates(setup.model, setup.threads, random.Random(seed))
                yield Result(setup.title, seed, LIMITS, report.OURS, ours)
            sides = sides[1:] + sides[:1]


def keep(results: Iterator[Result], kept: list[Result], output: Path) -> None:
    with closing(results):
        for result in results:
            result.append_to(output)
            kept.append(result)
            figures = "; ".join(f"{name} {number(value)}" for name, value in result.figures.items())
            click.echo(f"{time.strftime('%T')} {result.load}, {result.side}: {figures}", err=True)


def check_installed(peers: Peers, sizes: Sequence[str], precision: str) -> None:
    for size in sizes:
        for path in (peers.python, peers.llama_server, peers.gguf(size, precision)):
            if not path.exists():
                command = f"python -m benchmarks.peers {peers.folder} --size {size} --precision {precision}"
                raise click.ClickException(f"{path} is missing: run `{command}`")


def _several(flag: str, choices: Sequence[str], default: Sequence[str]) -> Any:
    details = {"multiple": True, "default": default, "help": "May be repeated."}
    return click.option(f"--{flag}", f"{flag}s", type=click.Choice(choices), **details)


@click.command(context_settings={"show_default": True})
@click.argument("folder", metavar="PEERS", type=click.Path(resolve_path=True, path_type=Path))
@_several("size", SIZES, USUAL_SIZES)
@_several("load", list(LOADS), USUAL_LOADS)
@_several("side", list(SIDES), list(SIDES))
@click.option("--precision", type=click.Choice(GGUF_TYPES), default="int8", help="Beside Q8_0 or Q4_0.")
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@click.option("--limits/--no-limits", default=True, help="Measure the machine, and our share of it.")
@click.option("--peer-flags", default="", help="For llama-server, after its usual ones.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="The file to add results to.")
@MODELS_OPTION
def main(
    folder: Path,
    sizes: Sequence[str],
    loads: Sequence[str],
    sides: Sequence[str],
    precision: str,
    rounds: int,
    threads: int,
    limits: bool,
    peer_flags: str,
    output: Path | None,
    models: Path,
) -> None:
    """Compare lastword with the servers that benchmarks.peers installed in PEERS."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to stop the servers, and report
    peers, results = Peers(folder), []
    if set(sides) != {report.OURS}:
        check_installed(peers, sizes, precision)
    output = output or Path(time.strftime("build/benchmarks/%Y-%m-%d-%H%M%S.jsonl"))
    click.echo(f"Results go to {output}", err=True)
    try:
        for size in sizes:
            model = Model(models, size, precision)
            with model.repository("on") as repository:
                setup = Setup(model, repository, peers, threads, shlex.split(peer_flags))
                able = [side for side in sides if can_run(side, size)]
                keep(run_rounds(setup, able, loads, rounds, limits), results, output)
    finally:
        report.show(results, peers if peers.python.exists() else None, output.with_suffix(".svg"))
    if failed := sum(not result.figures for result in results):
        raise click.ClickException(f"{failed} of {len(results)} measurements failed")


if __name__ == "__main__":
    main()
