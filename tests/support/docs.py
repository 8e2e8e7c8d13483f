"""The manual's pages, read as GitHub reads them, and the examples in them.

An example is a `console` block, or a `python` block followed by a plain block with its output.
tests/interop/test_examples.py runs each one, and tests/test_docs.py must list every other block.
"""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.smollm import ROOT

_PATTERNS = ("*.md", "docs/**/*.md", "clients/README.md", "clients/*/README.md")
PAGES = sorted(str(path.relative_to(ROOT)) for pattern in _PATTERNS for path in ROOT.glob(pattern))


@dataclass(frozen=True)
class Example:
    language: str
    """`console` for one command of a shell, or `python`."""
    source: str
    output: str


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def code_blocks(page):
    """Gives the page's examples in order, and the texts of its other blocks."""
    blocks = [(token.info, token.content) for token in tokens(page) if token.type in ("fence", "code_block")]
    examples, others = [], []
    while blocks:
        language, text = blocks.pop(0)
        if language == "console":
            examples += _commands(text)
        elif language == "python" and blocks and blocks[0][0] in ("text", ""):
            examples.append(Example(language, text, blocks.pop(0)[1]))
        else:
            others.append(text)
    return examples, others


def _commands(text):
    before, *entries = re.split(r"^\$ ", text, flags=re.MULTILINE)
    assert not before, f"a console block must begin with a prompt: {before}"
    for entry in entries:
        command, *lines = entry.splitlines()
        while _is_unfinished(command):
            command += "\n" + lines.pop(0)
        yield Example("console", command, "\n".join(lines))


def _is_unfinished(command):
    try:
        shlex.split(command)
    except ValueError:  # a quote is open, or a backslash ends the line
        return True
    return command.endswith("|")
