"""Output for a person."""

import re
from collections.abc import Sequence

import click

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """A model's words, or a file's, must not be able to drive the terminal."""
    return _CONTROLS.sub("", text)


def note(text: str) -> None:
    click.secho(harmless(text), dim=True, err=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = harmless("  ".join(map(str.ljust, row, widths)).rstrip())
        click.echo(line.encode(errors="backslashreplace").decode())
