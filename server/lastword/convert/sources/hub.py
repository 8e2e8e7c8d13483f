"""Checkpoints on the Hugging Face hub. Only a pull imports this, so a server never loads the client."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from lastword.convert.sources import Folder, Source
from lastword.convert.sources.hub_cache import FIRST_FILES, WEIGHT_SUFFIXES, earlier_download, record_names
from lastword.convert.sources.mistakes import (
    EXAMPLE,
    check_holds_text_model,
    check_is_not_built,
    check_source,
)
from lastword.core.errors import ModelError, first_line

_BUSY = (408, 429, 500, 502, 503, 504)
_PAUSES = (1, 2, 4)  # seconds before each retry, unless the hub says how long
_LONGEST_PAUSE = 30
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORBIDDEN = (errno.EACCES, errno.EROFS, errno.ENOTDIR)


def open_source(source: str, revision: str | None) -> Source:
    check_source(source)
    folder = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises for a user who is unknown)
    if folder.is_dir():
        if revision:
            raise ModelError(f"{folder} is a folder, and only a hub id has revisions")
        check_is_not_built(folder)
        check_holds_text_model(Folder(folder))
        return Folder(folder)
    try:
        listing = _ask_patiently(source, revision)
    except Exception as error:  # the client's network errors differ from one release to the next
        # A hub that is only busy will soon say for certain what the cache may lack.
        return earlier_download(source, revision, _explain(source, error), may_presume=not _is_busy(error))
    hub = Hub(source, revision, listing)
    check_holds_text_model(hub, _original(listing))
    return hub


def _original(listing: huggingface_hub.ModelInfo) -> str | None:
    tags = (re.fullmatch(r"base_model:quantized:([\w./-]+)", tag) for tag in listing.tags or ())
    return next((tag[1] for tag in tags if tag), None)


def _ask_patiently(hub_id: str, revision: str | None) -> huggingface_hub.ModelInfo:
    """The client retries downloads, but not this."""
    ask = partial(huggingface_hub.model_info, hub_id, revision=revision, timeout=30, files_metadata=True)
    for pause in _PAUSES:
        try:
            return ask()
        except hub_errors.HfHubHTTPError as error:
            if not _is_busy(error):
                raise
            asked = error.response.headers.get("Retry-After", "")
            time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
    return ask()


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in _BUSY


@dataclass(frozen=True)
class Download:
    """Of a file of weights, with its other shards or its data files."""

    name: str
    total_bytes: int
    missing_bytes: int
    cache: Path


class Hub:
    """Fetches a file at a time, so that a model we cannot build costs no download of its weights."""

    def __init__(self, hub_id: str, revision: str | None, listing: huggingface_hub.ModelInfo) -> None:
        self._hub_id = hub_id
        self._sizes = {sibling.rfilename: sibling.size for sibling in listing.siblings or ()}
        self._announced: set[str] = set()
        self.parameter_count = listing.safetensors.total if listing.safetensors else None
        self.before_download: Callable[[Download], None] | None = None
        """It may refuse."""
        # Resolving the revision through the cache records it there, for a later pull with no network.
        self._commit = revision
        if config := next(filter(None, map(self.file, FIRST_FILES)), None):
            # The two differ if the branch has just moved, or the client fell back on its cache.
            self._commit = listing.sha or config.parent.name
            record_names(config.parent.with_name(self._commit), self.names())
        self.origin = hub_id, listing.sha or self._commit or ""

    def __str__(self) -> str:
        return self._hub_id

    def file(self, name: str) -> Path | None:
        if name not in self._sizes:
            return None
        if self.before_download and name.endswith(WEIGHT_SUFFIXES) and name not in self._announced:
            self.before_download(self._download_of(name))
        with _hub_errors_explained(self._hub_id):
            return Path(huggingface_hub.hf_hub_download(self._hub_id, name, revision=self._commit))

    def names(self) -> set[str]:
        return set(self._sizes)

    def _download_of(self, name: str) -> Download:
        stem = re.sub(r"\d+", "", name)  # shards differ in their numbers
        names = {each for each in self._sizes if each.startswith(name) or re.sub(r"\d+", "", each) == stem}
        self._announced |= names
        sizes = {each: self._size_of(each) for each in names}
        cached = partial(huggingface_hub.try_to_load_from_cache, self._hub_id, revision=self._commit)
        missing = sum(size for each, size in sizes.items() if not isinstance(cached(each), str))
        return Download(name, sum(sizes.values()), missing, _cache())

    def _size_of(self, name: str) -> int:
        """A mirror's listing may have no sizes."""
        if (size := self._sizes[name]) is None:
            with _hub_errors_explained(self._hub_id):
                url = huggingface_hub.hf_hub_url(self._hub_id, name, revision=self._commit)
                size = huggingface_hub.get_hf_file_metadata(url).size
        return size or 0


def _cache() -> Path:
    return Path(huggingface_hub.constants.HF_HUB_CACHE)


@contextmanager
def _hub_errors_explained(hub_id: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the client's network errors differ from one release to the next
        raise ModelError(_explain(hub_id, error)) from error


def _explain(hub_id: str, error: BaseException) -> str:
    if isinstance(error, hub_errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    # By its words, since the client's Rust half gives no errno.
    if cause := next((text for text in map(os.strerror, _FULL) if text in str(error)), None):
        return (
            f"the disk of {_cache()} is too full for {hub_id} ({cause}): make room, or set HF_HOME to another"
        )
    if isinstance(error, OSError) and error.errno in _FORBIDDEN and error.filename:
        return f"cannot write to {_cache()} ({error.strerror}): set HF_HOME to a folder of your own"
    if isinstance(error, hub_errors.GatedRepoError):
        return f"{hub_id} is gated: accept its terms at https://huggingface.co/{hub_id} and set HF_TOKEN"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"{hub_id} has no such revision: give one of its branches, tags or commits"
    if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        remedy = "check the spelling, or set HF_TOKEN if it is private"
        if "/" not in hub_id:
            remedy = f"give its owner too, as in {EXAMPLE}"
        return f"{hub_id} is no folder here and no model that the hub will give us: {remedy}"
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return f"{hub_id} must be downloaded, and offline mode is on: leave out --offline and HF_HUB_OFFLINE"
    if _is_busy(error):
        return f"the hub is too busy for {hub_id} ({first_line(error)}): try later, or set HF_TOKEN"
    return f"cannot fetch {hub_id} ({first_line(error)}): check the network, or pull from a local folder"
