"""The user's own repository, and which of its versions a SOURCE on the command line means."""

import difflib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
import platformdirs

from lastword.core.errors import quoted
from lastword.modelfiles.layout import PRECISIONS, parse_version, versions_in
from lastword.modelfiles.provenance import Provenance, read_provenance, stamp_of_source


def own_repository() -> Path:
    return platformdirs.user_data_path("lastword", appauthor=False) / "models"


repository_option = click.option(
    "--model-repository",
    envvar="LASTWORD_MODEL_REPOSITORY",
    type=click.Path(file_okay=False, path_type=Path),
    show_default="your own",
    help="The folder of models.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="Of the weights. By default int8 for a decoder that lastword builds, and fp16 for an encoder.",
)


@dataclass(frozen=True)
class Stored:
    folder: Path
    """Of one version."""
    provenance: Provenance | None

    @property
    def name(self) -> str:
        return self.folder.parent.name

    @property
    def version(self) -> int:
        return int(self.folder.name)

    @property
    def origin(self) -> str:
        """The hub id or folder that it is known by."""
        return (self.provenance.adapter or self.provenance.source) if self.provenance else ""

    def is_from(self, source: str) -> bool:
        """Hub ids are the same in any case."""
        return self.origin == _absolute(source) or (
            not os.path.isabs(self.origin) and self.origin.lower() == source.lower() != ""  # noqa: PTH117
        )


def stored_versions(root: Path) -> list[Stored]:
    """By name, and then the oldest first."""
    try:
        models = sorted(root.glob("[!.]*/"))
        folders = [model / str(number) for model in models for number in versions_in(model)]
    except OSError as error:
        raise click.ClickException(f"cannot read {error.filename}: {error.strerror}") from error
    return [Stored(folder, read_provenance(folder)) for folder in folders]


def named(root: Path, text: str) -> list[Stored]:
    """The versions that NAME or NAME:VERSION stands for. Empty if there is no such model."""
    name, colon, tag = text.partition(":")
    versions = [each for each in stored_versions(root) if each.name == name]
    if not (versions and colon):
        return versions
    number = versions[-1].version if tag == "latest" else parse_version(tag)
    if not (found := [each for each in versions if each.version == number]):
        numbers = ", ".join(str(each.version) for each in versions)
        raise click.ClickException(f"{name} has no version {quoted(tag)}; it has {numbers}")
    return found


def nearest_name(root: Path, text: str) -> str | None:
    """For a name that is misspelt, in another case, or only the start of one, as Ollama's are."""
    names = {
        name.lower(): name for each in stored_versions(root) for name in (each.name, each.origin) if name
    }
    begun = [name for name in sorted(names) if name.startswith(f"{text.lower()}-")]
    near = difflib.get_close_matches(text.lower(), names, n=1, cutoff=0.85) or begun
    return names[near[0]] if near else None


def default_name(source: str) -> str:
    return "-".join(Path(source).resolve().name.lower().split())


def unclaimed_name(root: Path, source: str) -> str:
    """Two owners' models may have the same last part, and one must not become a version of the other."""
    stored = stored_versions(root)
    name = _usable_name(source)
    claimed = {each.name for each in stored} - {each.name for each in stored if each.is_from(source)}
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in candidates if each not in claimed)


def provide(root: Path, source: str, precision: str | None, *, offline: bool = False) -> Stored:
    """Builds it if need be. Only then is the hub asked."""
    if found := _find(root, source, precision):
        return found
    with one_build_at_a_time(root, source):
        if found := _find(root, source, precision):
            return found
        flags = ["--name", unclaimed_name(root, source), *(["--precision", precision] if precision else [])]
        folder = _pull(source, *flags, "--model-repository", str(root), "--check-memory", offline=offline)
    return Stored(folder, read_provenance(folder))


@contextmanager
def one_build_at_a_time(root: Path, source: str) -> Iterator[None]:
    """Of the sources that may want the same name."""
    from filelock import FileLock, Timeout

    lock = FileLock(root / ".locks" / _usable_name(source))
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            click.echo(f"Waiting for another lastword, which is building {source}", err=True)
            lock.acquire()
    except OSError as error:
        raise click.ClickException(
            f"cannot write to {root} ({error.strerror}): name another folder with --model-repository"
        ) from error
    try:
        yield
    finally:
        lock.release()


def _usable_name(source: str) -> str:
    """A folder that is named for a version or a commit goes by the one above it."""
    telling = re.sub(r"(/[0-9]+|/snapshots/[0-9a-f]{40})$", "", _absolute(source)) or source
    return re.sub(r"[^a-z0-9_.]+", "-", default_name(telling)).strip(".-")[:100] or "model"


def _find(root: Path, source: str, precision: str | None) -> Stored | None:
    if not _is_folder(source) and (versions := named(root, source)):
        if found := [each for each in versions if _has_precision(each, precision)]:
            return found[-1]
        origin = versions[-1].origin or "SOURCE"
        raise click.ClickException(
            f"{source} is not stored at {precision}: give {origin} in place of that name, to build it"
        )
    fitting = [
        each
        for each in stored_versions(root)
        if each.is_from(source) and _has_precision(each, precision) and _is_plain_and_current(each)
    ]
    usual = unclaimed_name(root, source)
    return max(fitting, key=lambda each: (each.name == usual, each.version), default=None)


def _has_precision(stored: Stored, precision: str | None) -> bool:
    return not precision or bool(stored.provenance and stored.provenance.precision == precision)


def _is_plain_and_current(stored: Stored) -> bool:
    """A folder that has changed, as after more training, is built again."""
    provenance = stored.provenance
    assert provenance
    revision, folder = provenance.adapter_revision or provenance.revision, Path(stored.origin)
    has_changed = folder.is_absolute() and folder.is_dir() and stamp_of_source(folder) != revision
    return not (provenance.rope or has_changed)


def _is_folder(source: str) -> bool:
    """Some other folder that happens to have a stored model's name does not hide it."""
    return any(Path(_absolute(source)).glob("*config.json"))


def _absolute(source: str) -> str:
    return os.path.realpath(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises for an unknown user)


def _pull(source: str, *flags: str, offline: bool) -> Path:
    """In a child, so that the memory that it used goes back to the system. It says itself why it fails."""
    command = [sys.executable, "-P", "-m", "lastword", "pull", *flags, "--", source]
    env = os.environ | ({"HF_HUB_OFFLINE": "1"} if offline else {})
    child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    try:
        printed, _ = child.communicate()
    finally:
        child.terminate()
        child.wait()
    if child.returncode < 0:
        raise click.ClickException(
            f"the build was killed by signal {-child.returncode}: {source} may need more memory"
        )
    if child.returncode:
        sys.exit(child.returncode)
    return Path(os.fsdecode(printed.removesuffix(b"\n")))
