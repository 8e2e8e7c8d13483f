"""What lastword spends outside the graph, on one thread alone, on speculation, and on a constraint."""

import itertools
import json
import random
import signal
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import click
import grpc

from benchmarks.models import MODELS_OPTION, Model
from benchmarks.peers import SIZES
from benchmarks.servers import Lastword
from benchmarks.timed_server import MANY_THREADS, Run
from lastword.bench.figures import spread, table
from lastword.bench.loads import LOADS, WARM_UP
from lastword.bench.remote import RemoteModel
from lastword.bench.timing import Ask, BenchError, Trace, decode_rate, follow_all, tokens_per_second
from lastword.system.cpus import default_threads

_PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "story": {"type": "string"}},
    "required": ["name", "age", "story"],
    "additionalProperties": False,
}
# So many that no answer is complete before it has all its tokens.
SCHEMA = json.dumps({"type": "array", "items": _PERSON, "minItems": 32})

Measurements = Iterator[tuple[str, Sequence[float]]]
"""The title of a row, and one value for each of its columns."""


class StepTimes(NamedTuple):
    """Mean seconds. A step lasts from the start of one run of the graph to the start of the next."""

    whole: float
    graph: float
    parallel: float
    predicted: float
    """As in a Run."""


@dataclass(frozen=True)
class Round:
    index: int
    model: Model
    on: RemoteModel
    off: RemoteModel
    """The same model, without speculation."""
    threads: int
    step_log: Path

    def write(self, load: str) -> list[Ask]:
        return LOADS[load].write(self.model, random.Random())

    def time_steps(self, load: str) -> StepTimes:
        traces = follow_all(self.on, self.write(load))
        return step_times(self.step_log.read_text(), traces)

    def on_both(self, *sides: tuple[RemoteModel, Sequence[Ask]]) -> list[list[Trace]]:
        """They take turns to go first."""
        step = -1 if self.index % 2 else 1
        return [follow_all(*side) for side in sides[::step]][::step]


def step_times(log: str, traces: Sequence[Trace]) -> StepTimes:
    """While every stream is decoding or, if the answers have one token each, while the prompts are read."""
    since, until = max(trace.arrivals[0] for trace in traces), min(trace.arrivals[-1] for trace in traces)
    if all(len(trace.ids) == 1 for trace in traces):
        since = max(trace.sent for trace in traces)
    runs = (Run(*map(float, line.split())) for line in log.splitlines())
    steps = [
        (following.began - run.began, run.ended - run.began, run.parallel, run.predicted)
        for run, following in itertools.pairwise(runs)
        if since < run.began and following.began < until and run.sequences == len(traces)
    ]
    if not steps:
        raise BenchError("no step had every stream in it")
    return StepTimes(*map(statistics.fmean, zip(*steps, strict=True)))


def outside_the_graph(turn: Round) -> Measurements:
    for load in ("8-streams", "top-p"):
        step, graph, _, _ = turn.time_steps(load)
        yield LOADS[load].title, (1000 * step, 1000 * (step - graph), 100 * (1 - graph / step))


def serial_share(turn: Round) -> Measurements:
    for load in ("1-stream", "8-streams", "long-prompt"):
        step, _, parallel, predicted = turn.time_steps(load)
        serial = step - parallel
        speed_ups = (step / (serial + rest) for rest in (parallel * turn.threads / MANY_THREADS, predicted))
        yield LOADS[load].title, (1000 * step, 1000 * serial, 100 * serial / step, *speed_ups)


def speculation(turn: Round) -> Measurements:
    for load in ("1-stream", "8-streams", "rewriting"):
        asks = turn.write(load)
        off, on = turn.on_both((turn.off, asks), (turn.on, asks))
        if [trace.ids for trace in on] != [trace.ids for trace in off]:
            raise BenchError("speculation changed an answer")
        yield LOADS[load].title, _change(tokens_per_second(off), tokens_per_second(on))


def constraint(turn: Round) -> Measurements:
    for load in ("1-stream", "8-streams"):
        # One model answers both, so each needs prompts of its own.
        sides = (turn.off, turn.write(load)), (replace(turn.off, json_schema=SCHEMA), turn.write(load))
        free, held = turn.on_both(*sides)
        yield LOADS[load].title, _change(decode_rate(free), decode_rate(held))


def _change(before: float, after: float) -> tuple[float, float, float]:
    return before, after, 100 * (after / before - 1)


PARTS: dict[str, tuple[Callable[[Round], Measurements], Sequence[str]]] = {
    "outside": (outside_the_graph, ("Steps", "Whole step, ms", "Outside the graph, ms", "Outside, %")),
    "serial": (
        serial_share,
        (
            *("Serial share", "Whole step, ms", "Serial, ms", "Serial, %"),
            *(f"Gain from {MANY_THREADS} threads, by Amdahl", "With the tasks as they are cut"),
        ),
    ),
    "speculation": (speculation, ("Speculation, tokens/s end to end", "Off", "On", "Change, %")),
    "constraint": (constraint, ("json_schema, tokens/s in decoding", "Without", "With", "Change, %")),
}


def rounds_of(model: Model, threads: int, count: int) -> Iterator[Round]:
    with (
        model.repository("on", "off") as repository,
        tempfile.TemporaryDirectory() as folder,
        Lastword(
            repository, threads, entry=("benchmarks.timed_server", log := Path(folder, "runs"))
        ) as server,
    ):
        sides = [RemoteModel(server.channel, name) for name in ("on", "off")]
        for side in sides:
            WARM_UP.run(side, WARM_UP.write(model, random.Random()))
        for index in range(count):
            yield Round(index, model, *sides, threads, log)


@click.command(context_settings={"show_default": True})
@click.option("--size", type=click.Choice(SIZES), default=SIZES[0])
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=list(PARTS))
@click.option("--rounds", type=click.IntRange(1), default=5)
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@MODELS_OPTION
def main(size: str, parts: Sequence[str], rounds: int, threads: int, models: Path) -> None:
    """Measure lastword's overheads. --part may be repeated."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to stop the server, and report
    found = defaultdict(lambda: defaultdict(list))
    turns = rounds_of(Model(models, size, "int8"), threads, rounds)
    try:
        for turn in turns:
            for measure, header in map(PARTS.get, parts):
                for title, values in measure(turn):
                    found[header][title].append(values)
            click.echo(f"Round {turn.index + 1} of {rounds} is done", err=True)
    except (BenchError, grpc.RpcError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        turns.close()
        for header, rows in found.items():
            lines = [(title, *map(spread, zip(*values, strict=True))) for title, values in rows.items()]
            click.echo(table(header, lines) + "\n")


if __name__ == "__main__":
    main()
