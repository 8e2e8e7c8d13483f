"""A look at what a repository holds. It reads only config files and the sizes and times of the others."""

import hashlib
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from lastword.core.errors import ModelError, first_line, quoted
from lastword.core.requests import Task
from lastword.modelfiles.encoder_output import EncoderOutput, count_labels, read_encoder_output
from lastword.modelfiles.layout import check_model_name, versions_in
from lastword.modelfiles.provenance import PROVENANCE_FILE
from lastword.modelfiles.settings import Settings
from lastword.modelfiles.tower_config import TOWER_FILE, TOWER_FOLDER
from lastword.repository.config import Config, VersionConfig, read_config
from lastword.system.files import read_json

Stamp = bytes
"""Changes with any file of a version. A list of its files would cost memory for each old version on disk."""


@dataclass(frozen=True)
class StoredDraft:
    """The version of another model that `draft_model` stands for."""

    folder: Path
    config: VersionConfig
    stamp: Stamp

    @property
    def name(self) -> str:
        return f"{self.folder.parent.name}:{self.folder.name}"


@dataclass(frozen=True)
class Scan:
    """Of one model's folder. Two are equal if nothing changed between them."""

    config: Config = field(default_factory=Config)
    versions: Mapping[int, Stamp] = field(default_factory=dict)
    likely_tasks: frozenset[Task] = frozenset(Task)
    draft: StoredDraft | None = None
    error: str | None = None
    stored_bytes: int = 0
    """Of the newest version, as are the next two."""
    updated_at_ns: int = 0
    has_tower: bool = False


def scan_repository(root: Path, built_in: Mapping[str, Config], only: str | None = None) -> dict[str, Scan]:
    stored = model_names(root, only) if root.exists() or not built_in else ()
    names = {*stored, *(name for name in built_in if only in (None, name))}
    return {name: scan_model(root / name, built_in.get(name)) for name in names}


def model_names(root: Path, only: str | None = None) -> list[str]:
    """`only` may be a caller's text, so it is compared with names and never made a path."""
    listed = (name for name in os.listdir(root) if only in (None, name))  # noqa: PTH208 (paths are slow)
    # A name that is not UTF-8 will be refused like any bad one, but it must be possible to say so.
    return [
        os.fsencode(name).decode(errors="backslashreplace") for name in listed if _may_be_model(root / name)
    ]


def _may_be_model(path: Path) -> bool:
    """A checkout or a volume has folders of its own. One that cannot be looked at must fail alone."""
    if path.name.startswith(".") or path.name == "lost+found":
        return False
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def scan_model(folder: Path, default: Config | None) -> Scan:
    try:
        check_model_name(folder.name)
        versions = {number: stamp_of(folder / str(number)) for number in versions_in(folder)}
        config = read_config(folder, default)
        newest = folder / str(max(versions, default=0))
        files = _files_of(newest).values()
        scan = Scan(
            config,
            versions,
            likely_tasks(newest, config),
            stored_bytes=sum(file.st_size for file in files),
            updated_at_ns=max((file.st_mtime_ns for file in files), default=0),
            has_tower=(newest / TOWER_FOLDER / TOWER_FILE).exists(),
        )
    except (ModelError, OSError) as error:
        return Scan(error=first_line(error))
    if not config.draft_model:
        return scan
    try:
        return replace(scan, draft=_find_draft(config.draft_model, folder))
    except (ModelError, OSError) as error:
        return replace(scan, error=f"its draft_model cannot be used: {first_line(error)}")


def _find_draft(name: str, target: Path) -> StoredDraft:
    """The version that answers a request which names none."""
    if name == target.name:
        raise ModelError(f"{name} is this model itself: name a smaller one with the same vocabulary")
    if not model_names(target.parent, only=name):
        remedy = "`lastword pull` it there, and give its folder's name, with no version"
        raise ModelError(f"{target.parent} has no model {quoted(name)}: {remedy}")
    folder = target.with_name(name)
    config, versions = read_config(folder), versions_in(folder)
    number = config.default_version or max(config.specific_versions or versions, default=1)
    if number not in versions:
        raise ModelError(f"{folder} has no version {number}: build it with `lastword pull`")
    return StoredDraft(folder / str(number), config.for_loading, stamp_of(folder / str(number)))


def likely_tasks(version_folder: Path, config: Config) -> frozenset[Task]:
    """Only the graph can say for sure, but reading that is slow."""
    with suppress(ModelError):
        settings = Settings(read_json(version_folder / "config.json"))
        head = str(settings.raw("architectures"))
        if any(ending in head for ending in ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
            return frozenset([Task.GENERATE, Task.EMBED] if config.pooling else [Task.GENERATE])
        output = read_encoder_output(version_folder)
        if output is EncoderOutput.TEXT_LOGITS and count_labels(settings) == 1:
            return frozenset([Task.RERANK, Task.CLASSIFY])
        if output in (EncoderOutput.TEXT_LOGITS, EncoderOutput.TOKEN_LOGITS):
            return frozenset([Task.CLASSIFY])
        if "Model'" in head or "ForMaskedLM" in head or "Classification" in head:
            return frozenset([Task.EMBED])
    return frozenset(Task)


def stamp_of(version_folder: Path) -> Stamp:
    """With the file system's own time of each change, which `cp -p` and rsync cannot put back."""
    files = _files_of(version_folder).items()
    listing = sorted((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in files)
    return hashlib.sha256(ascii(listing).encode()).digest()


def _files_of(version_folder: Path) -> dict[str, os.stat_result]:
    files = {}
    for path in {*version_folder.rglob("*"), *version_folder.glob("*/*")}:  # only the second follows links
        with suppress(FileNotFoundError):  # a copy in progress renames its files
            if path.is_file() and not path.name.startswith(PROVENANCE_FILE):
                files[path.relative_to(version_folder).as_posix()] = path.stat()
    return files
