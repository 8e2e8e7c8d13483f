"""A version's fingerprint, which names what the model means and not the release that serves it.

It is the first 32 hexadecimal digits of the SHA-256 of:

1. the SHA-256 of each file that decides the results, in order, with absent and repeated ones left out;
2. the settings, as text in the forms below;
3. `; NAME=JSON` for each deviation that is not empty, in the order of their names.

Users pin fingerprints, so the first two parts never change. Whatever else decides a version's results is a
deviation from the plain reading of those files and settings, and is empty wherever it changes no result.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from lastword.core.requests import Task
from lastword.modelfiles.digests import Digests
from lastword.repository.config import VersionConfig
from lastword.repository.embedding_settings import embedding_files
from lastword.requests.model import Generator, Model

_Model = TypeVar("_Model", bound=Model)

_TEXT_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
_SAMPLING = (
    "Sampling(temperature={0.temperature}, top_k={0.top_k}, top_p={0.top_p}, min_p={0.min_p}, "
    "typical_p={0.typical_p}, repetition_penalty={0.repetition_penalty}, "
    "repetition_window=None, presence_penalty=0.0, frequency_penalty=0.0, seed=0, logit_bias=())"
)


class Fingerprinter:
    def __init__(
        self, folder: Path, graph_files: Sequence[Path], config: VersionConfig, digests: Digests
    ) -> None:
        self._folder = folder
        self._graph_files = graph_files
        self._config = config
        self._digests = digests

    def identified(self, model: _Model, **more_deviations: object) -> _Model:
        """The model with its fingerprint. Files that are not what `pull` wrote get none."""
        self._digests.check()
        files = [path for path in dict.fromkeys(self._files(model)) if path.exists()]
        deviations = sorted((_deviations(model) | more_deviations).items())
        text = self._settings(model) + "".join(f"; {name}={json.dumps(v)}" for name, v in deviations if v)
        digest = hashlib.sha256(b"".join(map(self._digests.of, files)) + text.encode())
        return dataclasses.replace(model, fingerprint=digest.hexdigest()[:32])

    def _files(self, model: Model) -> list[Path]:
        generates = isinstance(model, Generator)
        text_files = [self._folder / name for name in _TEXT_FILES] if generates else []
        embeds = self._config.pooling or not generates
        return [*self._graph_files, *text_files, *(embedding_files(self._folder) if embeds else ())]

    def _settings(self, model: Model) -> str:
        embedding = f"{self._config.pooling!r}, {self._config.prompts!r}"
        if not isinstance(model, Generator):
            return f"({embedding}, {self._config.context_length})"
        lengths = f"{model.context_length}, {model.default_max_tokens}"
        return (
            f"({_SAMPLING.format(model.default_sampling)}, {sorted(model.eos_ids)}, {lengths}, {embedding})"
        )


def _deviations(model: Model) -> dict[str, object]:
    tokenizer = model.tokenizer
    if not isinstance(model, Generator):
        return tokenizer.edits | {"no_type_ids": model.task is not Task.EMBED and tokenizer.drops_type_ids}
    images = model.image_processor
    return {
        **tokenizer.edits,
        **(model.chat_template.deviations if model.chat_template else {}),
        "respelt_ids": tokenizer.respelt_ids,
        "images": images and [images.image_token, images.resample, *images.settings],
        "min_tokens": model.default_min_tokens,
        "stop": model.default_stop,
        "suppressed_ids": sorted(model.suppressed_ids),
        "suppressed_first_ids": sorted(model.suppressed_first_ids),
    }
