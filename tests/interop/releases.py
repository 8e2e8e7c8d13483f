"""Earlier releases, from this repository's own history. They run on today's dependencies."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.interop.tools import attempt, run
from tests.support.smollm import ROOT

# For each version of the repository's format, the last commit that wrote it.
FORMATS = {1: "949af48a328c6c780943d218051bf4b344a43a44"}


@dataclass(frozen=True)
class Release:
    tree: Path

    @property
    def python(self):
        """A Python that finds this release's server and client, ahead of those that are installed."""
        return "env", f"PYTHONPATH={self.tree}/server:{self.tree}/clients/python/src", sys.executable

    @property
    def lastword(self):
        return *self.python, "-m", "lastword"


def check_out(commit, tree):
    """Into an empty folder, with the release's own operators compiled."""
    if attempt("git", "cat-file", "-e", commit, cwd=ROOT).returncode:
        pytest.fail(f"this clone lacks commit {commit}: run `git fetch --unshallow`")
    run("git", "archive", "--output", tree / "release.tar", commit, cwd=ROOT)
    run("tar", "-xf", "release.tar", cwd=tree)
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tree)

    release = Release(tree)
    where = "import lastword, lastword_client; print(lastword.__file__, lastword_client.__file__)"
    assert run(*release.python, "-c", where).count(str(tree)) == 2, "today's code would meet itself"
    return release
