"""`ls` and `rm`, which work on a repository's folders and need no server."""

import os
from contextlib import suppress
from pathlib import Path

import click

from lastword.cli.own_repository import (
    Stored,
    named,
    nearest_name,
    own_repository,
    repository_option,
    stored_versions,
)
from lastword.cli.terminal import note, print_table
from lastword.core.errors import ModelError, quoted, sized
from lastword.core.requests import Task
from lastword.modelfiles.digests import RECORD_FILE
from lastword.modelfiles.layout import CONFIG_FILE, versions_in
from lastword.system.scratch import scratch_folder


@click.command()
@repository_option
def ls(model_repository: Path | None) -> None:
    """List the stored models."""
    root = model_repository or own_repository()
    if not (versions := stored_versions(root)):
        note(f"{root} holds no model: `lastword run SOURCE` or `lastword pull SOURCE` adds one")
        return
    print_table([("NAME", "SIZE", "PRECISION", "TASK", "SOURCE", "REVISION"), *map(_row, versions)])


@click.command()
@click.argument("names", metavar="NAME[:VERSION]...", nargs=-1, required=True)
@repository_option
def rm(names: tuple[str, ...], model_repository: Path | None) -> None:
    """Delete stored models, or single versions. A hub id stands for all that were built from it."""
    root = model_repository or own_repository()
    doomed = {each.folder: each for name in names for each in _versions_of(root, name)}
    whole = {each.folder.parent for name in names if ":" not in name for each in named(root, name)}
    try:
        for link in filter(Path.is_symlink, whole):  # what it leads to is someone else's
            link.unlink()
            doomed = {folder: each for folder, each in doomed.items() if folder.parent != link}
            click.echo(f"Removed the link {link.name}")
        for stored in doomed.values():
            size = _size(stored.folder)
            _remove(stored.folder)
            click.echo(f"Removed {stored.name}:{stored.version} ({sized(size)})")
        for model_folder in {folder.parent for folder in doomed}:
            _tidy(model_folder, is_whole=model_folder in whole)
    except OSError as error:
        raise click.ClickException(f"cannot remove {error.filename}: {error.strerror}") from error
    for origin in sorted({each.origin for each in doomed.values()}):
        _mention_download(origin)


def _row(stored: Stored) -> tuple[str, ...]:
    name, size, tasks = f"{stored.name}:{stored.version}", sized(_size(stored.folder)), _tasks(stored.folder)
    if not (built := stored.provenance):
        return name, size, "-", tasks, "-", "-"
    source = f"{built.source} with {built.adapter}" if built.adapter else built.source
    return name, size, built.precision, tasks, source, "-" if source.startswith("/") else built.revision[:7]


def _size(version_folder: Path) -> int:
    return sum(path.stat().st_size for path in version_folder.rglob("*") if path.is_file())


def _tasks(version_folder: Path) -> str:
    from lastword.repository.config import read_config
    from lastword.repository.scan import likely_tasks

    with suppress(ModelError):
        if (tasks := likely_tasks(version_folder, read_config(version_folder.parent))) != frozenset(Task):
            return ",".join(task.name.lower() for task in Task if task in tasks)
    return "-"


def _versions_of(root: Path, name: str) -> list[Stored]:
    versions = named(root, name) or [each for each in stored_versions(root) if each.is_from(name)]
    if not versions:
        remedy = f"did you mean {near}?" if (near := nearest_name(root, name)) else "`lastword ls` lists them"
        raise click.ClickException(f"there is no model {quoted(name)} in {root}: {remedy}")
    for each in versions:  # with a wrong --model-repository, photos/2024 would look like a version
        if not (each.provenance or (each.folder / RECORD_FILE).exists() or any(each.folder.rglob("*.onnx"))):
            raise click.ClickException(f"{each.folder} holds no model's files: check --model-repository")
    return versions


def _remove(version_folder: Path) -> None:
    """At once, so that no server meets half of it. Of a link, only the link goes."""
    with scratch_folder(version_folder.parent) as scratch:
        version_folder.rename(scratch / version_folder.name)


def _tidy(model_folder: Path, *, is_whole: bool) -> None:
    """A folder with no version would keep a server unready. Files that are not ours stay."""
    if is_whole:
        (model_folder / CONFIG_FILE).unlink(missing_ok=True)
    if not os.listdir(model_folder):  # noqa: PTH208
        with suppress(NotADirectoryError):  # a link
            model_folder.rmdir()
    elif not versions_in(model_folder):
        note(f"{model_folder} has other files, and stays")


def _mention_download(origin: str) -> None:
    """Other programs share that cache."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if (download := Path(HF_HUB_CACHE, f"models--{origin.replace('/', '--')}")).is_dir():
        note(f"The download stays in Hugging Face's cache. To free that too, delete {download}")
