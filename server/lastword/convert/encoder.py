"""Writes the version folder of an embedding model or a cross-encoder.

The graph is the first of these that can be had: one that we build from safetensors, one that the
source has ready, or Optimum's export.
"""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from lastword.convert.encoder_graph import FAMILIES, EncoderGraph, read_encoder_architecture
from lastword.convert.exports import copy_graph
from lastword.convert.graph_writer import DATA_FILE, GraphWriter
from lastword.convert.optimum import export_with_optimum
from lastword.convert.sources import Source, required_file
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.convert.text_files import copy_files, copy_sentence_transformers_files, copy_tokenizer
from lastword.core.errors import ModelError
from lastword.core.files import read_json
from lastword.core.modules import MODULES_FILE
from lastword.modelfiles.settings import Settings

_OTHER_FAMILIES = (
    *("albert", "camembert", "deberta", "deberta-v2", "distilbert", "electra"),
    *("mobilebert", "modernbert", "mpnet", "nomic_bert", "roformer"),
)
_DECODER_HEADS = ("ForCausalLM", "LMHeadModel")
_CHECKPOINTS = {"model.safetensors", "model.safetensors.index.json"}
_READY_GRAPHS = {"fp32": "model.onnx", "fp16": "model_fp16.onnx", "int8": "model_quantized.onnx"}


def is_encoder(source: Source) -> bool:
    """Fetches no weights."""
    config = read_json(path) if (path := source.file("config.json")) else {}
    if _has_head(config, *_DECODER_HEADS):
        return False
    return (
        config.get("model_type") in (*FAMILIES, *_OTHER_FAMILIES)
        or _is_cross_encoder(config)
        or source.file(MODULES_FILE) is not None
    )


def build_encoder(source: Source, folder: Path, precision: str | None, title: str) -> None:
    precision = precision or "fp32"
    if precision not in _READY_GRAPHS:
        raise ModelError(f"an encoder cannot be {precision}: choose one of {', '.join(_READY_GRAPHS)}")
    # Everything small is checked before the weights are fetched.
    config = read_json(required_file(source, "config.json", "give a model in transformers' format"))
    if _is_cross_encoder(config):
        _check_one_label(config)
    copy_tokenizer(source, folder)
    copy_files(source, folder, ["config.json"])
    copy_sentence_transformers_files(source, folder)

    if config.get("model_type") in FAMILIES and source.names() & _CHECKPOINTS:
        _build_graph(source, folder, config, precision, title)
    elif ready := _find_ready_graph(source, precision):
        copy_graph(source, ready, folder)
    elif precision != "fp32":
        raise ModelError(
            f"{source} has no ONNX file at {precision}, and we cannot build one: pull it as fp32"
        )
    else:
        task = "text-classification" if _is_cross_encoder(config) else "feature-extraction"
        export_with_optimum(source, folder, task)


def _has_head(config: dict[str, Any], *heads: str) -> bool:
    names = config.get("architectures")
    return isinstance(names, list) and any(str(name).endswith(heads) for name in names)


def _is_cross_encoder(config: dict[str, Any]) -> bool:
    return _has_head(config, "ForSequenceClassification")


def _check_one_label(config: dict[str, Any]) -> None:
    labels = config.get("id2label")
    count = len(labels) if isinstance(labels, dict) else config.get("num_labels", 2)
    if count != 1:
        raise ModelError(f"this is a classifier with {count} labels, and reranking needs a model with one")


def _build_graph(source: Source, folder: Path, config: dict[str, Any], precision: str, title: str) -> None:
    architecture = read_encoder_architecture(Settings(config), is_cross_encoder=_is_cross_encoder(config))
    checkpoint = Checkpoint(source)
    with (folder / DATA_FILE).open("wb") as data_file:
        graph = GraphWriter(data_file)
        with tqdm(range(architecture.layers), desc=title, unit="layer", disable=None) as layers:
            EncoderGraph(graph, checkpoint, architecture, precision).write(layers)
    graph.save(folder)


def _find_ready_graph(source: Source, precision: str) -> str | None:
    name = _READY_GRAPHS[precision]
    return next(filter(source.file, (name, f"onnx/{name}")), None)
