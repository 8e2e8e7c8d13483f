"""A version's fingerprint, which names what the model means and not the release that serves it.

It is the first 32 hexadecimal digits of the SHA-256 of:

1. the SHA-256 of each file that decides the results, in order, with absent and repeated ones left out;
2. the settings, as text in the forms below;
3. `; NAME=JSON` for each of the `departures` that is not empty, in the order of their names.

Users pin fingerprints, so the first two parts never change. Whatever else comes to decide a version's results
is a departure, which is empty for each version whose results it leaves as they were.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from lastword.core.requests import Sampling
from lastword.modelfiles.digests import Digests
from lastword.repository.config import Config

TEXT_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
"""These follow a decoder's graph and weights. Then come its embedding files, if it embeds."""

_SAMPLING = (
    "Sampling(temperature={0.temperature}, top_k={0.top_k}, top_p={0.top_p}, min_p={0.min_p}, "
    "typical_p={0.typical_p}, repetition_penalty={0.repetition_penalty}, "
    "repetition_window=None, presence_penalty=0.0, frequency_penalty=0.0, seed=0, logit_bias=())"
)


def decoder_settings(
    config: Config, sampling: Sampling, eos_ids: Collection[int], context_length: int, max_tokens: int
) -> str:
    generating = f"{_SAMPLING.format(sampling)}, {sorted(eos_ids)}, {context_length}, {max_tokens}"
    return f"({generating}, {config.pooling!r}, {config.prompts!r})"


def encoder_settings(config: Config) -> str:
    return f"({config.pooling!r}, {config.prompts!r}, {config.context_length})"


def fingerprint(
    digests: Digests, files: Iterable[Path], settings: str, departures: Mapping[str, object]
) -> str:
    contents = b"".join(digests.of(path) for path in dict.fromkeys(files) if path.exists())
    rest = (f"; {name}={json.dumps(value)}" for name, value in sorted(departures.items()) if value)
    return hashlib.sha256(contents + "".join((settings, *rest)).encode()).hexdigest()[:32]
