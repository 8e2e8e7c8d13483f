"""Checkpoints on the Hugging Face hub. Only a pull imports this, so a server never loads the client."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from lastword.convert.sources import Folder, Source
from lastword.convert.sources.hub_cache import FIRST_FILES, earlier_download, record_names
from lastword.core.errors import ModelError, first_line, quoted

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_BUSY = (408, 429, 500, 502, 503, 504)
_PAUSES = (1, 2, 4)  # seconds before each retry, unless the hub says how long
_LONGEST_PAUSE = 30


def open_source(source: str, revision: str | None) -> Source:
    folder = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises for a user who is unknown)
    if folder.is_dir():
        if revision:
            raise ModelError(f"{folder} is a folder, and only a hub id has revisions")
        return Folder(folder)
    if folder.exists():
        raise ModelError(f"{folder} is a file: give the folder that holds config.json and the weights")
    if not _HUB_ID.fullmatch(source):
        raise ModelError(f"{quoted(source)} is neither a folder nor a hub id such as OWNER/MODEL")
    try:
        listing = _ask_patiently(source, revision)
    except Exception as error:  # the client's network errors differ from one release to the next
        # A hub that is only busy will soon say for certain what the cache may lack.
        return earlier_download(source, revision, _explain(source, error), may_presume=not _is_busy(error))
    return _Hub(source, revision, listing)


def _ask_patiently(hub_id: str, revision: str | None) -> huggingface_hub.ModelInfo:
    """The client retries downloads, but not this."""
    for pause in _PAUSES:
        try:
            return huggingface_hub.model_info(hub_id, revision=revision, timeout=30)
        except hub_errors.HfHubHTTPError as error:
            if not _is_busy(error):
                raise
            asked = error.response.headers.get("Retry-After", "")
            time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
    return huggingface_hub.model_info(hub_id, revision=revision, timeout=30)


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in _BUSY


class _Hub:
    """Fetches a file at a time, so that a model we cannot build costs no download of its weights."""

    def __init__(self, hub_id: str, revision: str | None, listing: huggingface_hub.ModelInfo) -> None:
        self._hub_id = hub_id
        self._names = {sibling.rfilename for sibling in listing.siblings or ()}
        # Resolving the revision through the cache records it there, for a later pull with no network.
        self._commit = revision
        if config := next(filter(None, map(self.file, FIRST_FILES)), None):
            # The two differ if the branch has just moved, or the client fell back on its cache.
            self._commit = listing.sha or config.parent.name
            record_names(config.parent.with_name(self._commit), self._names)

    def __str__(self) -> str:
        return self._hub_id

    def file(self, name: str) -> Path | None:
        if name not in self._names:
            return None
        with _hub_errors_explained(self._hub_id):
            return Path(huggingface_hub.hf_hub_download(self._hub_id, name, revision=self._commit))

    def names(self) -> set[str]:
        return set(self._names)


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
    if isinstance(error, hub_errors.GatedRepoError):
        return f"{hub_id} is gated: accept its terms at https://huggingface.co/{hub_id} and set HF_TOKEN"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"{hub_id} has no such revision: give one of its branches, tags or commits"
    if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"{hub_id} is no folder here and no model that the hub will give us: "
            "check the spelling, or set HF_TOKEN if it is private"
        )
    if _is_busy(error):
        return f"the hub is too busy for {hub_id} ({first_line(error)}): try later, or set HF_TOKEN"
    return f"cannot fetch {hub_id} ({first_line(error)}): check the network, or pull from a local folder"
