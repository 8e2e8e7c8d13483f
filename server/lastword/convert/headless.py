"""Decoders that embed, rerank or classify, such as Qwen3-Embedding and Qwen3-Reranker.

Their layers are built as any decoder's, with no head of their own in the graph. What a score needs of the
head is a few rows, which go into a file beside it at full precision.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from lastword.convert.families import find_family
from lastword.convert.graph_writer import Floats
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.sources import Source
from lastword.convert.sources.checkpoint import Checkpoint, has_checkpoint, has_pickled_checkpoint
from lastword.core.errors import ModelError
from lastword.modelfiles.encoder_output import count_labels, has_head
from lastword.modelfiles.headless import SCORE_FILE, SCORE_TENSOR
from lastword.modelfiles.modules import MODULES_FILE, read_modules
from lastword.modelfiles.settings import Settings
from lastword.system.files import read_json

_HEAD = "lm_head.weight"
_EMBEDDINGS = ("model.embed_tokens.weight", "embed_tokens.weight")
_CLASSIFIER = "ForSequenceClassification"
_ROWS_AT_ONCE = 1024


def is_headless_decoder(source: Source) -> bool:
    """Fetches no weights. Qwen's call themselves ForCausalLM, so modules.json decides."""
    settings = Settings(read_json(path) if (path := source.file("config.json")) else {})
    looks_ahead = settings.raw("is_causal") is False or settings.raw("use_bidirectional_attention") is True
    has_weights = has_checkpoint(source) or has_pickled_checkpoint(source)
    if looks_ahead or not has_weights or not find_family(settings.raw("model_type"), DecoderConfig):
        return False
    kinds = {module.kind for module in read_modules(path)} if (path := source.file(MODULES_FILE)) else set()
    return bool(kinds & {"Pooling", "LogitScore"}) or has_head(settings, _CLASSIFIER)


def take_off_head(checkpoint: Checkpoint, folder: Path, config: DecoderConfig) -> DecoderConfig:
    """Gives the config to build it with, and says in `folder` what the version is for."""
    written = read_json(folder / "config.json")
    settings = Settings(written)
    modules = read_modules(folder / MODULES_FILE) if (folder / MODULES_FILE).exists() else []
    folders = {module.kind: folder / module.folder for module in modules}
    body = re.sub(r"(For\w+|Model)$", "", next(iter(settings.texts("architectures")), ""))
    written["architectures"] = [body + ("Model" if "Pooling" in folders else _CLASSIFIER)]
    if "LogitScore" in folders:
        rows = _answer_row(checkpoint, Settings.read(folders["LogitScore"] / "config.json"), settings, config)
        written |= {"id2label": {"0": "relevant"}, "label2id": {"relevant": 0}, "pad_token_id": None}
        save_file({SCORE_TENSOR: rows}, folder / SCORE_FILE)
    elif "Pooling" not in folders:
        rows = checkpoint.read(SCORE_TENSOR, count_labels(settings), config.width)
        save_file({SCORE_TENSOR: rows}, folder / SCORE_FILE)
    (folder / "config.json").write_text(json.dumps(written, indent=2))
    checkpoint.rename(lambda name: f"dropped.{name}" if name.endswith(_HEAD) else name)
    checkpoint.skip(r"^dropped\.|^score\.weight$")
    return replace(config, tied_head=True)  # which takes no room


def _answer_row(
    checkpoint: Checkpoint, module: Settings, settings: Settings, config: DecoderConfig
) -> Floats:
    """[1, width]: the logit of "yes" less that of "no" is one product with the difference of their rows."""
    module.require("module_input_name", "causal_logits")
    for section in (settings, settings.section("text_config")):
        section.forbid("final_logit_softcapping", "logits_scaling")
    if settings.raw("model_type") == "gemma2":  # which caps them unless told otherwise
        raise settings.error("model_type", "lastword cannot score by logits that are capped")
    names = (_HEAD, *_EMBEDDINGS) if config.tied_head else (_HEAD,)
    if not (name := next((name for name in names if name in checkpoint), None)):
        raise ModelError(f"the checkpoint has no {_HEAD}, which its LogitScore module needs")

    def row(setting: str) -> Floats:
        if (token_id := module.count(setting, least=0)) >= config.vocabulary:
            raise module.error(setting, f"the model has only {config.vocabulary:,} tokens")
        pieces = checkpoint.pieces(name, config.vocabulary, config.width, rows=_ROWS_AT_ONCE)
        piece = next(piece for at, piece in enumerate(pieces) if at == token_id // _ROWS_AT_ONCE)
        return np.array(piece[None, token_id % _ROWS_AT_ONCE])

    return (
        row("true_token_id") - row("false_token_id") if "false_token_id" in module else row("true_token_id")
    )
