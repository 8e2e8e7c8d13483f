"""What a version's own files say about its inputs and its head, under what config.pbtxt overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lastword.core.errors import ModelError
from lastword.core.requests import Task
from lastword.engine.embed.heads import Head, Pooling
from lastword.engine.embed.spans import SpanHead
from lastword.engine.embed.sparse import SparseHead
from lastword.modelfiles import templates
from lastword.modelfiles.encoder_output import EncoderOutput, read_encoder_output
from lastword.modelfiles.headless import SCORE_FILE
from lastword.modelfiles.modules import MODULES_FILE
from lastword.modelfiles.settings import Settings
from lastword.repository.classifier_head import (
    read_decoder_classifier,
    read_text_classifier,
    read_token_classifier,
)
from lastword.repository.embedding_head import (
    DeclaredHead,
    modules_after_graph,
    read_embedding_head,
    read_sparse_head,
)
from lastword.requests.model import Embedder
from lastword.text.chat_template import read_chat_template
from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.templated_inputs import TemplatedInputs
from lastword.text.tokenizer import Tokenizer

_MODEL_FILE = "config_sentence_transformers.json"
_TRANSFORMER_FILE = "sentence_bert_config.json"
_TRANSFORMER_SETTINGS = (
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config", "processing_kwargs"),
    *("module_output_name", "unpad_inputs"),  # these two change no result
)
_HIDDEN_SIZES = ("hidden_size", "dim", "n_embd")
# These count positions from 2, so the first two rows of their tables hold no token.
_OFFSET_FAMILIES = ("roberta", "xlm-roberta", "camembert", "mpnet")


@dataclass(frozen=True)
class EmbeddingOverrides:
    pooling: str | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    context_length: int | None = None
    ceiling: int | None = None
    """The most tokens that there is memory for, whatever the files say."""


@dataclass(frozen=True, kw_only=True)
class EmbeddingSettings(DeclaredHead):
    inputs: EmbeddingInputs
    hidden_size: int
    """What a token's cost goes by. A head's width says nothing of it."""

    def model(self, **facts: Any) -> Embedder:
        """`facts` are those of any model."""
        return Embedder(
            **facts,
            tokenizer=self.inputs.tokenizer,
            vocabulary=self.inputs.vocabulary or self.inputs.tokenizer.size,
            context_length=self.inputs.context_length,
            inputs=self.inputs,
            dimensions=self.dimensions,
            normalize=self.normalize,
            score_activation=self.score_activation,
            pooling=self.pooling,
            is_sparse=isinstance(self.head, SparseHead),
            labels=self.labels,
            label_activation=self.label_activation,
            gives_spans=isinstance(self.head, SpanHead),
        )


def read_embedding_settings(
    folder: Path, overrides: EmbeddingOverrides, *, width: int, output: EncoderOutput = EncoderOutput.STATES
) -> EmbeddingSettings:
    """`width` and `output` are the graph's."""
    declared = _read_head(folder, overrides.pooling, width, output)
    model, transformer = Settings.read(folder / _MODEL_FILE), Settings.read(folder / _TRANSFORMER_FILE)
    _check_implemented(model, transformer)
    tokenizer = Tokenizer(folder / "tokenizer.json", lower_case=transformer.flag("do_lower_case", False))
    config = Settings.read(folder / "config.json")
    context_length = _read_context_length(folder, transformer, overrides.context_length)
    context_length = min(context_length, overrides.ceiling or context_length)
    prompts = _read_prompts(model, overrides.prompts, declared.pools_prompts)
    inputs = EmbeddingInputs(tokenizer, context_length, prompts, config.optional_count("vocab_size"))
    if _is_templated(transformer):
        inputs = _templated(inputs, folder, transformer, in_pairs=Task.RERANK in declared.tasks)
    if context_length <= (special := inputs.special_count(in_pairs=Task.RERANK in declared.tasks)):
        raise ModelError(f"context_length must be over {special}, which the special tokens take")
    dimensions = min(model.optional_count("truncate_dim") or declared.dimensions, declared.dimensions)
    sizes = filter(None, map(config.optional_count, _HIDDEN_SIZES))
    return EmbeddingSettings(
        **vars(replace(declared, dimensions=dimensions)),
        inputs=inputs,
        hidden_size=width if output is EncoderOutput.STATES else next(sizes, width),
    )


def _read_head(folder: Path, pooling: str | None, width: int, output: EncoderOutput) -> DeclaredHead:
    is_scored = (folder / SCORE_FILE).exists()
    if output is EncoderOutput.STATES and not is_scored:
        return read_embedding_head(folder, width, pooling)
    if pooling:
        raise ModelError("config.pbtxt sets pooling, but this model has a head of its own: remove it")
    if is_scored:
        return read_decoder_classifier(folder, width)
    # Another tool's export of a SPLADE model gives every token's logits.
    if EncoderOutput.VOCABULARY_LOGITS in (output, read_encoder_output(folder)):
        return read_sparse_head(folder, width)
    if output is EncoderOutput.TOKEN_LOGITS:
        return read_token_classifier(folder, width)
    return read_text_classifier(folder, width, Head((Pooling.CLS,)))


def embedding_files(folder: Path) -> list[Path]:
    """The files besides the graph's that decide what the vectors are, for a fingerprint."""
    names = [
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        MODULES_FILE,
        _MODEL_FILE,
        _TRANSFORMER_FILE,
        SCORE_FILE,
    ]
    if _is_templated(Settings.read(folder / _TRANSFORMER_FILE)):
        names += (templates.DEFAULT_FILE, templates.PROCESSOR_FILE)
    for module in modules_after_graph(folder):
        names += (f"{module.folder}/config.json", f"{module.folder}/model.safetensors")
    return [folder / name for name in names if (folder / name).exists()]


def _check_implemented(model: Settings, transformer: Settings) -> None:
    model.require("model_type", "SentenceTransformer", "CrossEncoder", "SparseEncoder")
    transformer.require(
        "transformer_task", "feature-extraction", "sequence-classification", "fill-mask", "text-generation"
    )
    if set(transformer.section("modality_config")) - {"text", "message"}:
        raise transformer.error("modality_config", "lastword implements only text")
    transformer.section("processing_kwargs").allow_only("chat_template")
    for name in transformer:
        if transformer.raw(name) and name not in _TRANSFORMER_SETTINGS:
            raise transformer.error(name, "lastword does not implement that")


def _is_templated(transformer: Settings) -> bool:
    return "message" in transformer.section("modality_config")


def _templated(
    inputs: EmbeddingInputs, folder: Path, transformer: Settings, *, in_pairs: bool
) -> EmbeddingInputs:
    transformer.section("modality_config").section("message").require("format", "flat")
    variables = transformer.section("processing_kwargs").section("chat_template")
    variables.forbid("restore_suffix", "truncation", "max_length", "chat_template")
    if not (template := read_chat_template(folder, inputs.tokenizer)):
        raise transformer.error("modality_config", "the model has no chat template: copy the whole model")
    given = {name: variables.raw(name) for name in variables}
    templated = TemplatedInputs(**vars(inputs), template=template, variables=given)
    templated.check_template(in_pairs=in_pairs)
    return templated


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
