"""What a classifier's logits mean: its labels, and the activation that makes them scores."""

from pathlib import Path

import numpy as np

from lastword.core.errors import ModelError
from lastword.core.requests import Task
from lastword.engine.embed.heads import ACTIVATIONS, AnyHead, LastTokenHead, Linear, Stage, softmax
from lastword.engine.embed.spans import SpanHead
from lastword.modelfiles.encoder_output import count_labels
from lastword.modelfiles.headless import SCORE_FILE, SCORE_TENSOR
from lastword.modelfiles.settings import Settings
from lastword.repository.embedding_head import (
    DeclaredHead,
    activation_named,
    modules_after_graph,
    unimplemented,
)

_PROBLEMS = ("single_label_classification", "multi_label_classification", "regression")


def read_text_classifier(folder: Path, count: int, head: AnyHead) -> DeclaredHead:
    """`head` gives a text's `count` logits. Nothing tells a reranker from any other model with one."""
    config = Settings.read(folder / "config.json")
    labels, activation = _read_labels(folder, config, count), _label_activation(config, count)
    if count > 1:
        return DeclaredHead(head, count, (Task.CLASSIFY,), labels=labels, label_activation=activation)
    return DeclaredHead(
        head,
        count,
        (Task.RERANK, Task.CLASSIFY),
        labels=labels,
        label_activation=activation,
        score_activation=_score_activation(folder, config),
    )


def read_decoder_classifier(folder: Path, width: int) -> DeclaredHead:
    from safetensors.numpy import load_file  # only now, since few models need it

    config = Settings.read(folder / "config.json")
    weights, count = load_file(folder / SCORE_FILE).get(SCORE_TENSOR), count_labels(config)
    if weights is None or weights.shape != (count, width):
        raise ModelError(f"{folder / SCORE_FILE} does not suit config.json: pull the model again")
    pad_id = next(iter(config.ids("pad_token_id")), None)
    head = LastTokenHead(Linear(weights, np.zeros(count, np.float32)), pad_id)
    return read_text_classifier(folder, count, head)


def read_token_classifier(folder: Path, count: int) -> DeclaredHead:
    labels = _read_labels(folder, Settings.read(folder / "config.json"), count)
    return DeclaredHead(SpanHead(labels), count, (Task.CLASSIFY,), labels=labels)


def _read_labels(folder: Path, config: Settings, count: int) -> tuple[str, ...]:
    if modules := [module for module in modules_after_graph(folder) if module.kind != "LogitScore"]:
        raise unimplemented(folder, modules[0])
    names = config.section("id2label")
    if count == 1:  # a reranker's export needs no labels
        return (str(names.raw("0") or "LABEL_0"),)
    if not names.names():
        if count != (declared := count_labels(config)):
            raise ModelError(
                f"the graph gives {count:,} logits, and {config.origin} has {declared:,} labels: "
                "name them in id2label, or if this is no classifier, export it for feature-extraction"
            )
        return tuple(f"LABEL_{index}" for index in range(count))  # as transformers names them
    if set(names) != set(map(str, range(count))):
        raise config.error("id2label", f"must name the graph's {count:,} logits, from 0 up")
    return tuple(str(names.raw(str(index))) for index in range(count))


def _label_activation(config: Settings, count: int) -> Stage:
    """As transformers' pipeline chooses it."""
    problem = config.choice("problem_type", _PROBLEMS, _PROBLEMS[0])
    if problem == "regression":
        return ACTIVATIONS["Identity"]
    return ACTIVATIONS["Sigmoid"] if problem == "multi_label_classification" or count == 1 else softmax


def _score_activation(folder: Path, config: Settings) -> Stage:
    """Each generation of sentence-transformers keeps it somewhere else. The newest wins."""
    name = (
        Settings.read(folder / "config_sentence_transformers.json").text("activation_fn", "")
        or config.section("sentence_transformers").text("activation_fn", "")
        or config.text("sbert_ce_default_activation_function", "torch.nn.Sigmoid")
    )
    return activation_named(name, folder)
