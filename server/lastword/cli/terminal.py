"""Output for a person."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """A model's words, or a file's, must not be able to drive the terminal."""
    return _CONTROLS.sub("", text)


def note(text: str) -> None:
    click.secho(harmless(text), dim=True, err=True)


@contextmanager
def meanwhile(text: str) -> Iterator[None]:
    """Shows a terminal what it is waiting for, and then takes that back."""
    is_watched = sys.stderr.isatty()
    click.secho(f"{text}\r" * is_watched, dim=True, err=True, nl=False)
    try:
        yield
    finally:
        click.echo("\x1b[K" * is_watched, err=True, nl=False)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = harmless("  ".join(map(str.ljust, row, widths)).rstrip())
        click.echo(line.encode(errors="backslashreplace").decode())
