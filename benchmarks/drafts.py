"""What a draft model gains on chat answers, over the same model with n-gram drafts alone."""

import itertools
import signal
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
import grpc

from benchmarks.models import MODELS_OPTION, Model
from benchmarks.peers import SIZES
from benchmarks.servers import Lastword
from lastword.bench.figures import spread, table
from lastword.bench.remote import RemoteModel
from lastword.bench.timing import Ask, BenchError, follow_all, tokens_per_second
from lastword.system.cpus import default_threads

# The drafters were tuned on other questions.
QUESTIONS = (
    "Why is the sky blue, and why are sunsets red?",
    "Write a cover letter for a job as a librarian.",
    "Write a Python function that checks whether a string is a palindrome, and explain it.",
    "What should I think about before I adopt a dog?",
    "Summarise the causes of the First World War.",
    "Tell me a story about a girl who finds an old map.",
    "How does a bank decide whether to give somebody a mortgage?",
    "Suggest a dinner for four vegetarians, with a recipe.",
)
_TOKENS = 128
_SIDES = ("without", "with")


@contextmanager
def served(target: Model, draft: Model, threads: int) -> Iterator[list[RemoteModel]]:
    """The target without the draft model, and with it."""
    with tempfile.TemporaryDirectory() as root:
        for name, model in (*itertools.product(_SIDES, [target]), ("draft", draft)):
            Path(root, name).mkdir()
            Path(root, name, "1").symlink_to(model.version)
        parameter = 'parameters { key: "draft_model" value { string_value: "draft" } }'
        Path(root, "with", "config.pbtxt").write_text(parameter)
        with Lastword(Path(root), threads) as server:
            yield [RemoteModel(server.channel, name) for name in _SIDES]


def compare(sides: Sequence[RemoteModel], asks: Sequence[Ask], turn: int) -> tuple[float, float, float]:
    """Tokens a second without and with, and their ratio. The sides take turns to go first."""
    order = -1 if turn % 2 else 1
    without, drafted = [follow_all(side, asks) for side in sides[::order]][::order]
    if [trace.ids for trace in drafted] != [trace.ids for trace in without]:
        raise BenchError("the draft model changed an answer")
    before, after = tokens_per_second(without), tokens_per_second(drafted)
    return before, after, after / before


@click.command(context_settings={"show_default": True})
@click.option("--size", type=click.Choice(SIZES), default="1.7B")
@click.option("--draft-size", type=click.Choice(SIZES), default="135M")
@click.option("--streams", type=click.IntRange(1, len(QUESTIONS)), multiple=True, default=[1])
@click.option("--temperature", "temperatures", type=click.FloatRange(0), multiple=True, default=[0])
@click.option("--rounds", type=click.IntRange(1), default=len(QUESTIONS))
@click.option("--threads", type=click.IntRange(1), default=default_threads())
@MODELS_OPTION
def main(
    size: str,
    draft_size: str,
    streams: Sequence[int],
    temperatures: Sequence[float],
    rounds: int,
    threads: int,
    models: Path,
) -> None:
    """Measure what a draft model gains. --streams and --temperature may be repeated."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to stop the server, and report
    target, found = Model(models, size, "int8"), defaultdict(list)
    prompts = [target.encode_chat([("user", question)], "") for question in QUESTIONS]
    try:
        with served(target, Model(models, draft_size, "int8"), threads) as sides:
            for turn, count, temperature in itertools.product(range(rounds), streams, temperatures):
                chosen = (prompts[(turn + index) % len(prompts)] for index in range(count))
                asks = [Ask(prompt, _TOKENS, seed=turn, temperature=temperature) for prompt in chosen]
                found[str(count), f"{temperature:g}"].append(compare(sides, asks, turn))
    except (BenchError, grpc.RpcError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        lines = [(*load, *map(spread, zip(*values, strict=True))) for load, values in found.items()]
        click.echo(table(("Streams", "Temperature", "Without, tokens/s", "With, tokens/s", "Ratio"), lines))


if __name__ == "__main__":
    main()
