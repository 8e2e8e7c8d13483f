"""Reads the small files of a model as people save them, with errors that name the file."""

import json
from pathlib import Path
from typing import Any

import webencodings

from lastword.core.errors import ModelError

_LFS_POINTER = b"version https://git-lfs"


def check_not_lfs_pointer(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if start == _LFS_POINTER:
        raise ModelError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")


def decode_text(data: bytes) -> str:
    """UTF-8, unless a byte-order mark says otherwise. Makes newlines plain."""
    text, _ = webencodings.decode(data, "utf-8", errors="strict")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    check_not_lfs_pointer(path)
    data = path.read_bytes()
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ModelError(f"{path}:{line}: this is not UTF-8; save the file as UTF-8") from error


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ModelError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return content
