"""Reads the texts of a file as people save them: one a line, JSON Lines, a JSON array, CSV or TSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import click

from lastword.system.files import decode_text

FORMATS = ("auto", "lines", "json", "csv", "tsv")

_SUFFIXES = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
}
_ID_KEYS = ("id", "_id")
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_JSON_START = re.compile(r"""\s*(?:\[\s*)?\{\s*["']|\s*\[\s*["']""")
_NOT_SPACE = re.compile(r"\S")
_WORDS_IN_A_NAME = 3
_HEADER_LINES, _HEADER_CHARACTERS = 20, 100_000


@dataclass(frozen=True)
class Item:
    place: str
    """Where it is, for errors."""
    labels: dict[str, Any]
    """What names it in the output: its line or index, and its `id` if it has one."""
    text: str


_Record = tuple[str, dict[str, Any], Any]
"""As an Item, with the JSON value or the row that has its text."""


def read_items(name: str, data: bytes, file_format: str, field: str) -> list[Item]:
    """Blank lines are skipped. Only a newline ends a line: JSON may hold U+2028 as it is."""
    text = _decode(name, data)
    if file_format == "auto":
        file_format = _SUFFIXES.get(PurePath(name).suffix.lower()) or _format_of(text, field)
    if file_format == "lines" or not text.strip():
        lines = enumerate(map(str.strip, text.split("\n")), start=1)
        return [Item(f"{name}:{number}", {"line": number}, line) for number, line in lines if line]
    records = _json_records(name, text) if file_format == "json" else _rows(name, text, field, file_format)
    return [_item(*record, field) for record in records]


def _decode(name: str, data: bytes) -> str:
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise click.ClickException(f"{name}:{line}: this is not UTF-8; save the file as UTF-8") from error
    if "\0" in text:
        raise click.ClickException(
            f"{name} is not text, or is UTF-16 with no byte-order mark: save it as UTF-8"
        )
    # Files that were joined have a byte-order mark where each began, and DOS's a Ctrl-Z where each ended.
    return "\n".join(line.strip("\ufeff\x1a") for line in text.split("\n"))


def _format_of(text: str, field: str) -> str:
    text = _COMMENT.sub("", text)
    if _JSON_START.match(text):
        return "json"
    # Prose has commas too, so a header must name a column that we know, hold no sentence, and have a row.
    first, second, *_ = *text.lstrip().split("\n", 2), ""
    for delimiter in _DELIMITERS:
        names = _names(first, delimiter)
        has_row = len(_names(second, delimiter)) == len(names) or second.count('"') % 2
        are_short = all(len(name.split()) <= _WORDS_IN_A_NAME for name in names)
        if len(names) > 1 and has_row and are_short and not {field.lower(), *_ID_KEYS}.isdisjoint(names):
            return "csv"
    return "lines"


def _json_records(name: str, text: str) -> Iterator[_Record]:
    values = list(_json_values(name, _COMMENT.sub("", text)))
    if len(values) == 1 and isinstance(array := values[0][1], list):
        return ((f"{name}[{index}]", {"index": index}, value) for index, value in enumerate(array))
    return ((f"{name}:{number}", {"line": number}, value) for number, value in values)


def _json_values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Each with the number of the line where it starts. It may go on over others, as jq writes it."""
    decoder, number, start, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        number, start = number + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise click.ClickException(f"{name}:{_complaint(error, is_first=not end)}") from error
        except (ValueError, RecursionError) as error:
            raise click.ClickException(
                f"{name}:{number}: this JSON is too deep, or has a huge number"
            ) from error
        yield number, value


def _complaint(error: json.JSONDecodeError, *, is_first: bool) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    # Python 3.13 points at such a comma, and earlier ones at the bracket.
    if (before.endswith(",") and after.startswith(("]", "}"))) or after.startswith(","):
        line = error.lineno if after.startswith(",") else before.count("\n") + 1
        return f"{line}: JSON allows no comma after the last value, between records or twice: remove it"
    advice = ", or give --format lines if it is plain text" if is_first and not before else ""
    return f"{error.lineno}: this line is not JSON ({error.msg}, column {error.colno}): mend it{advice}"


def _rows(name: str, text: str, field: str, file_format: str) -> Iterator[_Record]:
    lines = io.StringIO(text).readlines()
    header_at, delimiter = _find_header(name, lines, field, "\t" * (file_format == "tsv") + _DELIMITERS)
    header = _names(lines[header_at], delimiter)
    if header.count(field.lower()) > 1:
        raise click.ClickException(f"{name}:{header_at + 1}: two columns are named {field!r}: rename one")
    for number, row in _cells(name, lines, header_at + 1, delimiter):
        if any(cell.strip() for cell in row[len(header) :]):
            raise click.ClickException(
                f"{name}:{number}: this row has {len(row)} cells, and the header {len(header)}: "
                f"put double quotes around a text that holds {delimiter!r}"
            )
        if delimiter == "\t" and any("\t" in cell.partition("\n")[2] for cell in row):
            raise click.ClickException(
                f'{name}:{number}: a cell that begins with " takes in the rows below it: '
                'put double quotes around it, and "" for each inside it'
            )
        # Files that were joined each bring the header.
        if any(cell.strip() for cell in row) and (len(row) == 1 or lines[number - 1] != lines[header_at]):
            yield f"{name}:{number}", {"line": number}, dict(zip(header, map(str.strip, row), strict=False))


def _find_header(name: str, lines: list[str], field: str, delimiters: str) -> tuple[int, str]:
    """Its index and its delimiter. Comments, a title or Excel's `sep=;` may stand above it, but no row."""
    widest = dict.fromkeys(delimiters, 0)
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in () if line.startswith(("# ", "//", "sep=")) else widest:
            names = list(filter(None, _names(line, delimiter)))
            if field.lower() in names and len(names) > widest[delimiter]:
                return index, delimiter
            widest[delimiter] = max(widest[delimiter], len(names))
    first = next((line.strip()[:80] for line in lines if line.strip()), "")
    raise click.ClickException(
        f"{name} has no column {field!r}, as it begins with {first!r}: "
        "name the text's column with --field, or give --format lines for a file with no header"
    )


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().lower() for cell in cells]


def _cells(name: str, lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of the line where it starts."""
    csv.field_size_limit(2**31 - 1)
    rows = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for row in rows:
            yield number, row
            number = skipped + rows.line_num + 1
    except csv.Error as error:
        raise click.ClickException(
            f'{name}:{number}: a cell that begins with " must end with one, and have "" for each inside it'
        ) from error


def _item(place: str, labels: dict[str, Any], record: Any, field: str) -> Item:
    if isinstance(record, dict):
        by_lower_name = {key.strip().lower(): value for key, value in record.items()}
        labels |= next(({"id": by_lower_name[key]} for key in _ID_KEYS if key in by_lower_name), {})
        record = record.get(field, by_lower_name.get(field.lower()))
    if not isinstance(record, str):
        raise click.ClickException(f"{place}: there is no string {field!r}: name the text's key with --field")
    try:
        record.encode()
    except UnicodeEncodeError as error:
        raise click.ClickException(f"{place}: the text holds half of a surrogate pair") from error
    return Item(place, labels, record)
