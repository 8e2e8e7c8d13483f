"""How long a `lastword run` of a stored model takes, from its start to its answer's first character."""

import statistics
import subprocess
import sys
import time

import click

_QUESTION = "What is the capital of France?"


def seconds_to_first_token(source: str) -> float:
    command = [sys.executable, "-m", "lastword", "run", source, _QUESTION, "--temperature", "0"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as run:
        assert run.stdout
        run.stdout.read(1)
        seconds = time.perf_counter() - began
        run.stdout.read()
    if run.returncode:
        raise click.ClickException(f"`lastword run` ended with status {run.returncode}")
    return seconds


@click.command()
@click.argument("source", default="HuggingFaceTB/SmolLM2-360M-Instruct")
@click.option("--rounds", type=click.IntRange(1), default=9)
def main(source: str, rounds: int) -> None:
    seconds_to_first_token(source)  # which builds it if need be, and fills the page cache
    times = [seconds_to_first_token(source) for _ in range(rounds)]
    click.echo(f"First token, s: {statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
