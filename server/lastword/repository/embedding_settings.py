"""What a version's own files say about embedding or reranking, under what config.pbtxt overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lastword.core.errors import ModelError
from lastword.engine.embed.heads import Head, Stage
from lastword.modelfiles.modules import MODULES_FILE
from lastword.modelfiles.settings import Settings
from lastword.repository.embedding_head import (
    modules_after_graph,
    read_embedding_head,
    read_score_head,
)
from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.tokenizer import Tokenizer

_MODEL_FILE = "config_sentence_transformers.json"
_TRANSFORMER_FILE = "sentence_bert_config.json"
_TRANSFORMER_SETTINGS = (
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config"),
    *("module_output_name", "unpad_inputs"),  # these two change no result
)
# These count positions from 2, so the first two rows of their tables hold no token.
_OFFSET_FAMILIES = ("roberta", "xlm-roberta", "camembert", "mpnet")


@dataclass(frozen=True)
class EmbeddingOverrides:
    pooling: str | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    context_length: int | None = None


@dataclass(frozen=True)
class EmbeddingSettings:
    inputs: EmbeddingInputs
    head: Head
    dimensions: int
    """The most that a request can ask for, and what it must be given if it names none."""
    normalize: bool
    score_activation: Stage


def read_embedding_settings(
    folder: Path, overrides: EmbeddingOverrides, *, width: int, is_cross_encoder: bool = False
) -> EmbeddingSettings:
    if is_cross_encoder and overrides.pooling:
        raise ModelError("config.pbtxt sets pooling, but this is a cross-encoder, which gives only scores")
    declared = (
        read_score_head(folder) if is_cross_encoder else read_embedding_head(folder, width, overrides.pooling)
    )
    model, transformer = Settings.read(folder / _MODEL_FILE), Settings.read(folder / _TRANSFORMER_FILE)
    _check_implemented(model, transformer)
    tokenizer = Tokenizer(folder / "tokenizer.json", lower_case=transformer.flag("do_lower_case", False))
    vocabulary = Settings.read(folder / "config.json").optional_count("vocab_size")
    context_length = _read_context_length(folder, transformer, overrides.context_length)
    _check_room(tokenizer, context_length, is_cross_encoder)
    prompts = _read_prompts(model, overrides.prompts, declared.pools_prompts)
    return EmbeddingSettings(
        EmbeddingInputs(tokenizer, context_length, prompts, vocabulary),
        declared.head,
        min(model.optional_count("truncate_dim") or declared.dimensions, declared.dimensions),
        declared.normalize,
        declared.score_activation,
    )


def embedding_files(folder: Path) -> list[Path]:
    """The files besides the graph's that decide what the vectors are, for a fingerprint."""
    names = [
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        MODULES_FILE,
        _MODEL_FILE,
        _TRANSFORMER_FILE,
    ]
    for module in modules_after_graph(folder):
        names += (f"{module.folder}/config.json", f"{module.folder}/model.safetensors")
    return [folder / name for name in names if (folder / name).exists()]


def _check_implemented(model: Settings, transformer: Settings) -> None:
    model.require("model_type", "SentenceTransformer", "CrossEncoder")
    transformer.require("transformer_task", "feature-extraction", "sequence-classification")
    if set(transformer.section("modality_config")) - {"text"}:
        raise transformer.error("modality_config", "lastword implements only plain text")
    for name in transformer:
        if transformer.raw(name) and name not in _TRANSFORMER_SETTINGS:
            raise transformer.error(name, "lastword does not implement that")


def _check_room(tokenizer: Tokenizer, context_length: int, is_cross_encoder: bool) -> None:
    special = (tokenizer.pair_frame if is_cross_encoder else tokenizer.frame).size
    if context_length <= special:
        raise ModelError(f"context_length must be over {special}, which the special tokens take")


def _read_context_length(folder: Path, transformer: Settings, configured: int | None) -> int:
    config, tokenizer = Settings.read(folder / "config.json"), Settings.read(folder / "tokenizer_config.json")
    tokenizer.require("truncation_side", "right")
    positions = config.optional_count("max_position_embeddings") or config.optional_count("n_positions")
    if positions and config.text("model_type", "") in _OFFSET_FAMILIES:
        positions -= 2
    if configured and positions and configured > positions:
        raise ModelError(f"context_length is {configured:,}, but the model has only {positions:,} positions")
    declared = configured or transformer.optional_count("max_seq_length") or _tokenizer_limit(tokenizer)
    if not (limits := [limit for limit in (declared, positions) if limit]):
        raise ModelError(f"no file in {folder} gives the model's length limit: set context_length")
    return min(limits)


def _tokenizer_limit(file: Settings) -> int | None:
    """transformers writes 1e30 for none."""
    limit = file.raw("model_max_length")
    return limit if type(limit) is int and 0 < limit < 10**9 else None


def _read_prompts(model: Settings, configured: Mapping[str, str], are_pooled: bool) -> Prompts:
    written = model.section("prompts")
    declared = {name: written.text(name, "") for name in written.names()}
    prompts = declared | dict(configured)
    if (default_name := model.text("default_prompt_name", "")) and default_name not in prompts:
        raise model.error("default_prompt_name", "there is no such prompt")
    return Prompts(prompts, prompts.get(default_name, ""), are_pooled)
