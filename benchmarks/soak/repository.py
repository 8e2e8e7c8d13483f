"""Tiny random models, which run on the real engines and operators for almost nothing."""

import json
import re
from pathlib import Path

from benchmarks.hostile import CHAT, DECODER, EMBEDDER, RERANKER, SEEING, TEMPLATE, TEMPLATED, random_ids
from lastword.convert.pull import pull
from lastword.modelfiles.layout import versions_in
from tests.support.encoders import write_bert, write_json, write_modules
from tests.support.pictures import pull_seeing
from tests.support.scripted_server import write_config
from tests.support.server import Client
from tests.support.smollm import EOS, VOCABULARY, smollm_file
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint

REPLACED_CHAT, REPLACED_EMBEDDER = "replaced-chat", "replaced-embedder"
REPLACED = (REPLACED_CHAT, REPLACED_EMBEDDER)
"""Only these get new versions. Replacing the others would free whatever their engines had leaked."""

_WORD = re.compile("Ġ?[A-Za-z]+")


def write_repository(root: Path, sources: Path) -> None:
    embedder = write_bert(sources / "embedder")
    write_modules(embedder, ("Pooling", {"pooling_mode_mean_tokens": True}), ("Normalize", None))
    for name in (EMBEDDER, REPLACED_EMBEDDER):
        pull(str(embedder), root / name)
    pull(str(write_bert(sources / "reranker", cross=True)), root / RERANKER)
    pull_seeing(sources / SEEING, root / SEEING, "idefics3")
    for name, vocabulary in ((CHAT, VOCABULARY), (REPLACED_CHAT, 1024)):  # neighbours name ids of the whole
        pull(str(_write_decoder(sources / name, vocabulary)), root / name, precision="int8")
    write_config(root / CHAT, aliases=f"{DECODER},{TEMPLATED}", pooling="lasttoken", kv_cache_megabytes=3)
    write_config(root / SEEING, kv_cache_megabytes=1)
    write_config(root / REPLACED_CHAT, "max_batch_size: 12", context_length=128)  # so that calls queue


def _write_decoder(folder: Path, vocabulary: int) -> Path:
    """It has the first tokens of SmolLM2's, and favours only those that are letters, so each has a text."""
    tokenizer = json.loads(smollm_file("tokenizer.json").read_text())
    bpe = tokenizer["model"]
    bpe["vocab"] = {piece: index for piece, index in bpe["vocab"].items() if index < vocabulary}
    bpe["merges"] = [merge for merge in bpe["merges"] if "".join(merge).replace(" ", "") in bpe["vocab"]]
    settings = {"vocab_size": vocabulary, "max_position_embeddings": 8192, "tie_word_embeddings": False}
    tensors = llama_tensors(LLAMA | settings)
    tensors["lm_head.weight"][
        [index for piece, index in bpe["vocab"].items() if not _WORD.fullmatch(piece)]
    ] = 0
    write_checkpoint(folder, tensors=tensors, **settings)
    write_json(folder / "tokenizer.json", tokenizer)
    # With that template a chat's prompt is its message, so every route has the same answer.
    write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": TEMPLATE})
    return folder


def fill_caches(server: Client) -> None:
    """CHAT's prefixes and tokens' spellings are bounded, but their filling would pass for a leak."""
    for seed in range(48):
        server.generate(model=CHAT, prompt_token_ids=random_ids(257, seed), max_tokens=1)
    for start in range(EOS + 1, VOCABULARY, 4096):  # replaying a whole answer spells it, and runs no step
        ids = range(start, min(start + 4096, VOCABULARY))
        list(
            server.call(
                model=CHAT, prompt="Hi", max_tokens=len(ids), sampling={"seed": 0}, resume={"token_ids": ids}
            )
        )


def add_version(folder: Path) -> None:
    (folder / str(max(versions_in(folder)) + 1)).symlink_to(folder / "1")
