"""Where a checkpoint's files come from. This is a local folder, and hub.py the other kind."""

from pathlib import Path
from typing import Protocol

from lastword.core.errors import ModelError
from lastword.modelfiles.provenance import files_of_source, stamp_of_source


class Source(Protocol):
    @property
    def origin(self) -> tuple[str, str]:
        """A hub id and a commit, or a folder's absolute path and its stamp."""

    def file(self, name: str) -> Path | None:
        """The file on this machine, fetched if need be. None if the source has no such file."""

    def names(self) -> set[str]:
        """Its files, without fetching any. Those in subfolders are named like `onnx/model.onnx`."""


def required_file(source: Source, name: str, remedy: str) -> Path:
    if path := source.file(name):
        return path
    raise ModelError(f"{source} has no {name}: {remedy}")


class Folder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return str(self._folder)

    @property
    def origin(self) -> tuple[str, str]:
        return str(self._folder.resolve()), stamp_of_source(self._folder)

    def file(self, name: str) -> Path | None:
        return path if (path := self._folder / name).is_file() else None

    def names(self) -> set[str]:
        return files_of_source(self._folder)
