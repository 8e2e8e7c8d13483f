"""Where `pull` got a version. It decides no result, so it is in no fingerprint, digest or stamp."""

import hashlib
import json
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from lastword.core.errors import ModelError
from lastword.system.files import read_json

PROVENANCE_FILE = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    source: str
    """A hub id, or the absolute path of a folder."""
    revision: str
    """Its commit, or the folder's stamp."""
    adapter: str = ""
    """An adapter that was merged into it, with its revision in the next field."""
    adapter_revision: str = ""
    rope: str = ""
    """The flags that changed the rotary embedding."""
    asked_precision: str = ""
    precision: str = ""
    builder: str = ""
    """Changes with the code that builds."""


def read_provenance(version_folder: Path) -> Provenance | None:
    """None for a version from an earlier release, or one that was put together by hand."""
    with suppress(ModelError, TypeError):
        record = read_json(version_folder / PROVENANCE_FILE)
        return Provenance(**{f.name: str(record[f.name]) for f in fields(Provenance) if f.name in record})
    return None


def record_provenance(version_folder: Path, provenance: Provenance) -> None:
    partial = version_folder / f"{PROVENANCE_FILE}.{secrets.token_hex(4)}"
    try:
        partial.write_text(json.dumps(asdict(provenance), indent=2) + "\n")
        partial.replace(version_folder / PROVENANCE_FILE)
    finally:
        partial.unlink(missing_ok=True)


def files_of_source(folder: Path) -> set[str]:
    """Those that a build may read."""
    paths = (*folder.glob("*"), *folder.glob("[!.]*/*"))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def stamp_of_source(folder: Path) -> str:
    """A folder's stand-in for a commit. Any write changes it, and it reads no file."""
    statuses = {name: (folder / name).stat() for name in files_of_source(folder)}
    listing = sorted((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items())
    return hashlib.sha1(ascii(listing).encode(), usedforsecurity=False).hexdigest()
