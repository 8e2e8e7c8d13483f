"""What Hugging Face's cache holds of a model, for when the hub cannot be asked.

The cache has only the files that some program wanted, and one that was never fetched is not absent. So
each pull leaves the hub's list of files there.
"""

import json
import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from lastword.convert.sources import Folder, Source
from lastword.convert.sources.mistakes import NotFetched
from lastword.core.errors import ModelError
from lastword.modelfiles.adapter_config import ADAPTER_FILE
from lastword.modelfiles.modules import MODULES_FILE
from lastword.system.files import read_json

log = logging.getLogger(__name__)

FIRST_FILES = ("config.json", "genai_config.json", ADAPTER_FILE)
WEIGHT_SUFFIXES = (".safetensors", ".onnx", ".bin")


def record_names(snapshot: Path, names: set[str]) -> None:
    listing = _listing_of(snapshot)
    with suppress(OSError):  # the cache may be read-only
        listing.parent.mkdir(exist_ok=True)
        partial = listing.with_suffix(f".{secrets.token_hex(4)}")
        partial.write_text(json.dumps({"names": sorted(names)}))
        partial.replace(listing)


def earlier_download(hub_id: str, revision: str | None, trouble: str, *, may_presume: bool) -> Source:
    """`trouble` says why the hub cannot be asked. `may_presume` allows a download that has no list."""
    cached = (try_to_load_from_cache(hub_id, name, revision=revision) for name in FIRST_FILES)
    snapshot = next((Path(path).parent for path in cached if isinstance(path, str)), None)
    if snapshot and _listing_of(snapshot).exists():
        return _Listed(hub_id, snapshot, frozenset(read_json(_listing_of(snapshot))["names"]), trouble)
    if snapshot and may_presume:
        return _presumed_whole(hub_id, snapshot, trouble)
    raise NotFetched(trouble)


def _listing_of(snapshot: Path) -> Path:
    return snapshot.parents[1] / ".lastword" / f"{snapshot.name}.json"


@dataclass(frozen=True)
class _Listed:
    hub_id: str
    snapshot: Path
    listed: frozenset[str]
    trouble: str

    def __str__(self) -> str:
        return self.hub_id

    @property
    def origin(self) -> tuple[str, str]:
        return self.hub_id, self.snapshot.name

    def file(self, name: str) -> Path | None:
        if name not in self.listed:
            return None
        if not (path := self.snapshot / name).is_file():
            raise ModelError(f"{name} is not in the cache, and {self.trouble}")
        return path

    def names(self) -> set[str]:
        return set(self.listed)


def _presumed_whole(hub_id: str, snapshot: Path, trouble: str) -> Source:
    """It must have each file that models of its kind have, unless the cache notes that the hub has none."""
    names = frozenset(Folder(snapshot).names())
    if not any(name.endswith(WEIGHT_SUFFIXES) for name in names):
        raise ModelError(trouble)
    for name in _usual_files(snapshot):
        if try_to_load_from_cache(hub_id, name, revision=snapshot.name) is None:
            raise ModelError(f"{name} is not in the cache, and {trouble}")
    log.warning("The hub cannot say whether %s has more files than those in %s", hub_id, snapshot)
    return _Listed(hub_id, snapshot, names, trouble)


def _usual_files(snapshot: Path) -> list[str]:
    head = str(read_json(snapshot / "config.json", optional=True).get("architectures"))
    names = ["tokenizer_config.json"]
    if (snapshot / MODULES_FILE).exists():
        names += ["sentence_bert_config.json", "config_sentence_transformers.json"]
    if (snapshot / ADAPTER_FILE).exists():
        return names
    if any(ending in head for ending in ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
        names.append("generation_config.json")
    elif "ForSequenceClassification" not in head and not (snapshot / "genai_config.json").exists():
        names.append(MODULES_FILE)
    return names
