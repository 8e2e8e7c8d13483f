"""Exits with 1 if an ending is lost, doubled or untrue, anything is left over, or memory is not flat."""

import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.hostile import LOADS
from benchmarks.soak.census import leaks, rises
from benchmarks.soak.rounds import soaking

_SHOWN = 20  # of a round's problems


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


@click.command(context_settings={"show_default": True})
@click.option("--calls", type=click.IntRange(1000), default=1_000_000, help="Besides the neighbours'.")
@click.option(
    "--load", "loads", type=click.Choice(list(LOADS)), multiple=True, help="A neighbour. [default: all]"
)
def main(calls: int, loads: Sequence[str]) -> None:
    schedule = 4 * list(loads or LOADS)  # so that the quarters are alike
    rounds = len(schedule)
    began, problem_count = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as folder, soaking(Path(folder)) as soak:
        books = soak.books
        for index, load in enumerate(schedule):
            last = calls * (index + 1) // rounds
            problems = soak.run_round(range(calls * index // rounds, last), load)
            problem_count += len(problems)
            progress = f"{last:,} calls, {problem_count:,} problems, {time.monotonic() - began:.0f} s"
            click.echo("\n".join([*problems[:_SHOWN], f"{progress}, beside {load}: {soak.censuses[-1]}"]))
    click.echo(f"Routes: {_listed(books.routes)}\nOutcomes: {_listed(books.outcomes)}")
    click.echo(f"Neighbours: {_listed(soak.neighbours_got)}\nRises: {rises(soak.censuses)}")
    if failures := [*leaks(soak.censuses), *[f"{problem_count:,} problems"] * bool(problem_count)]:
        raise click.ClickException("; ".join(failures))


if __name__ == "__main__":
    main()
