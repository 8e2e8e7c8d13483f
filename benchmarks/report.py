"""Turns saved results into Markdown tables and a plot."""

import json
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.peers import Peers, name_of
from benchmarks.results import LIMITS, MACHINE, MEMORY, START, Result, read_results
from lastword.bench.figures import COPIED, FIRST_TOKEN, GAP, RATE, REPEATED, spread, table
from lastword.bench.loads import LOADS

OURS = "lastword"
TARGETS = {
    ("1-stream", RATE): 1.6,
    ("8-streams", RATE): 2.5,
    ("long-prompt", FIRST_TOKEN): 1.6,
    ("shared-prefix", RATE): 3.5,
    ("rewriting", RATE): 2,
    ("interruption", GAP): 2,
    ("8-streams", MEMORY): 0.95,
    ("8-streams", START): 1,
}
_TARGETS_BEYOND_SMOLLM2 = {("1-stream", RATE): 1.3, ("8-streams", RATE): 1.8, ("long-prompt", FIRST_TOKEN): 1}
# By a model's name or its precision.
_OWN_TARGETS = {
    "int6": {("1-stream", RATE): 2},
    name_of("1.7B"): TARGETS
    | {("8-streams", RATE): 2.2, ("long-prompt", FIRST_TOKEN): 1.8, ("8-streams", MEMORY): 1},
    name_of("1B-A400M"): _TARGETS_BEYOND_SMOLLM2,
    name_of("3B"): _TARGETS_BEYOND_SMOLLM2,
}
_FIGURES = (RATE, GAP, FIRST_TOKEN, MEMORY, START, COPIED, REPEATED)
_LESS_IS_BETTER = (FIRST_TOKEN, GAP, MEMORY, START)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of each round's ratio, since the machine's speed drifts between rounds."""
    return f"{statistics.median(a / b for a, b in zip(ours, theirs, strict=True)):.2f}"


@dataclass(frozen=True)
class Row:
    model: str
    load: str
    figure: str
    values: dict[str, dict[str, float]]
    """By side, and then by round."""

    @property
    def title(self) -> str:
        return f"{LOADS[self.load].title}: {self.figure}"

    @property
    def target(self) -> float | None:
        own = (targets for word, targets in _OWN_TARGETS.items() if word in self.model.split(", "))
        return next(own, TARGETS).get((self.load, self.figure))

    def cell(self, side: str) -> str:
        return spread(list(self.values[side].values())) if side in self.values else ""

    def ratios_to(self, side: str) -> list[float]:
        """For each round that both finished. Above 1, we are better."""
        ours, power = self.values.get(OURS, {}), -1 if self.figure in _LESS_IS_BETTER else 1
        return [(ours[key] / value) ** power for key, value in self.values[side].items() if key in ours]

    def ratios_to_best(self) -> list[float]:
        if self.figure in (COPIED, REPEATED):
            return []
        ratios = filter(None, (self.ratios_to(side) for side in self.values if side != OURS))
        return min(ratios, key=statistics.median, default=[])


def rows_of(results: Sequence[Result], model: str) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    for result in (result for result in results if result.model == model):
        for figure, value in result.figures.items():
            row = rows.setdefault((result.load, figure), Row(model, result.load, figure, {}))
            row.values.setdefault(result.side, {})[result.round] = value
    return list(rows.values())


def tables(results: Sequence[Result]) -> Iterator[str]:
    sides = sorted({result.side for result in results} - {MACHINE})
    for model in dict.fromkeys(result.model for result in results):
        rows = rows_of(results, model)
        if loads := _in_order(rows):
            header = (model, *sides, "Times better than the best peer", "Target")
            yield table(header, [(row.title, *map(row.cell, sides), *_verdict(row)) for row in loads])
        if limits := [row for row in rows if row.load == LIMITS and MACHINE in row.values]:
            lines = [(row.figure, row.cell(MACHINE), row.cell(OURS), _share(row)) for row in limits]
            yield table((model, "The machine's limit", OURS, "Share, %"), lines)


def _in_order(rows: Sequence[Row]) -> list[Row]:
    found = {(row.load, row.figure): row for row in rows}
    order = dict.fromkeys([*TARGETS, *((load, figure) for figure in _FIGURES for load in LOADS)])
    return [found[key] for key in order if key in found]


def _verdict(row: Row) -> tuple[str, str]:
    ratios, target = row.ratios_to_best(), row.target
    if not (ratios and target):
        return spread(ratios) if ratios else "", ""
    return spread(ratios), f"{target}, {'met' if statistics.median(ratios) >= target else 'missed'}"


def _share(row: Row) -> str:
    shares = [100 * share for share in row.ratios_to(MACHINE)]
    return spread(shares) if shares else ""


def draw(results: Sequence[Result], peers: Peers, path: Path) -> bool:
    """Plots the rows that have a target. Says whether there were any."""
    models = {}
    for model in dict.fromkeys(result.model for result in results):
        for row in _in_order(rows_of(results, model)):
            if row.target and (ratios := row.ratios_to_best()):
                label = f"{LOADS[row.load].title}: {row.figure.partition(',')[0]}"  # a ratio has no unit
                bar = statistics.median(ratios), min(ratios), max(ratios), row.target
                models.setdefault(model, {})[label] = bar
    if models:
        subprocess.run([*peers.script("plot"), path], input=json.dumps(models), text=True, check=True)
    return bool(models)


def show(results: Sequence[Result], peers: Peers | None, plot: Path) -> None:
    click.echo("\n\n".join(tables(results)))
    if peers and draw(results, peers, plot):
        click.echo(f"The plot is in {plot}", err=True)


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--peers", type=click.Path(exists=True, path_type=Path), help="Plot too, with their matplotlib."
)
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="By default beside the first file."
)
def main(files: Sequence[Path], peers: Path | None, plot: Path | None) -> None:
    """Report on the results that benchmarks.generation saved in FILES."""
    if plot and not peers:
        raise click.UsageError("--plot needs --peers")
    show(read_results(files), peers and Peers(peers), plot or files[0].with_suffix(".svg"))


if __name__ == "__main__":
    main()
