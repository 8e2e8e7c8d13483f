"""The SHA-256 digests of a version's files: those that `pull` recorded, and those of the files as they are.

The record is in the format of `sha256sum`, so that stock tools can check it and write it.
"""

import hashlib
import mmap
import os
import re
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from lastword.core.errors import ModelError
from lastword.modelfiles.modules import stays_inside
from lastword.system.files import read_text

RECORD_FILE = "DIGESTS.sha256"  # in capitals, so that a copy in the order of names brings it early

_LINE = re.compile(r"\s*(?P<digest>[0-9a-fA-F]{64})\s+\*?(?P<name>.*\S)\s*")
_REMEDY = f"copy or pull the version again or, if you meant that, delete the file's line from {RECORD_FILE}"
_BYTES_AT_ONCE = 16 << 20  # so many, since after each piece its thread must wait for the GIL


def record_digests(folder: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    lines = [f"{_digest(path).hex()}  {path.relative_to(folder).as_posix()}\n" for path in files]
    (folder / RECORD_FILE).write_text("".join(lines), "utf-8")


class HeadStart:
    """A file's digest, begun before any load asks for it. Hashing takes longest, and needs only one core."""

    def __init__(self, path: Path) -> None:
        self._stamp: tuple[int, ...] | None = _stamp(path)
        self._digest: Future[bytes] = Future()
        # An executor's thread would hold up a server that fails to start.
        threading.Thread(target=self._compute, args=[path], name="digests", daemon=True).start()

    def take(self, path: Path) -> Future[bytes] | None:
        """None unless `path` is that file, untouched since. Any later load must read it again."""
        if self._stamp != _stamp(path):
            return None
        self._stamp = None
        return self._digest

    def _compute(self, path: Path) -> None:
        try:
            self._digest.set_result(_digest(path))
        except Exception as error:
            self._digest.set_exception(error)


class Digests:
    """Reads each file once, on a thread of its own, while the model loads."""

    def __init__(
        self, folder: Path, large_files: Iterable[Path], head_start: HeadStart | None = None
    ) -> None:
        self._recorded = _read_record(folder)
        background = ThreadPoolExecutor(1, "digests")
        self._digests = {
            path: (head_start and head_start.take(path)) or background.submit(_digest, path)
            for path in {*self._recorded, *large_files}
        }
        background.shutdown(wait=False)

    def of(self, path: Path) -> bytes:
        return self._digests[path].result() if path in self._digests else _digest(path)

    def check(self) -> None:
        for path, recorded in self._recorded.items():
            if self.of(path) != recorded:
                raise ModelError(f"{path} has changed since it was pulled: {_REMEDY}")


def _read_record(folder: Path) -> dict[Path, bytes]:
    """A version that was put together by hand has no record."""
    if not os.path.lexists(record := folder / RECORD_FILE):
        return {}
    recorded = {}
    for number, line in enumerate(read_text(record).split("\n"), start=1):
        if not line.strip() or line.startswith("#"):
            continue
        if not (match := _LINE.fullmatch(line)) or not stays_inside(match["name"]):
            raise ModelError(f"{record}:{number}: this is not a SHA-256 digest and a file of this version")
        if not (path := folder / match["name"]).is_file():
            raise ModelError(f"{path} is missing: {_REMEDY}")
        recorded[path] = bytes.fromhex(match["digest"])
    if not recorded:
        raise ModelError(f"{record} is empty: copy the version again, or delete that file to check nothing")
    recorded.pop(record, None)  # `sha256sum * > DIGESTS.sha256` lists it too
    return recorded


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    # malloc would keep such a buffer for good.
    with path.open("rb") as file, mmap.mmap(-1, _BYTES_AT_ONCE, flags=mmap.MAP_PRIVATE) as buffer:
        while count := file.readinto(buffer):
            digest.update(memoryview(buffer)[:count])
    return digest.digest()


def _stamp(path: Path) -> tuple[int, ...]:
    """Any write changes the last of these, and nobody can put it back."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
