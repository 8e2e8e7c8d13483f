"""Tiny random checkpoints with each kind of head. The encoders know the words of `encoders.WORDS`."""

import json

import numpy as np

from tests.support import tiny
from tests.support.encoders import WIDTH, WORDS, bert_tensors, write_bert, write_json, write_modules

MOODS = ("sad", "calm", "glad")
TAGS = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
YES, NO = 284, 273  # "y" and "n" in `tiny.sentencepiece`
JUDGE_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }} {{ message.content }}</s>{% endfor %}<s>answer"
)


def _random(**shapes):
    rng = np.random.default_rng(1)
    return {name: rng.normal(0, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def _body():
    return {name: t for name, t in bert_tensors().items() if not name.startswith(("pooler", "classifier"))}


def _names(architecture, labels):
    return {"architectures": [architecture], "id2label": dict(enumerate(labels))}


def _classifier(labels):
    return _random(**{"classifier.weight": (len(labels), WIDTH), "classifier.bias": len(labels)})


def write_classifier(folder, labels=MOODS, **settings):
    tensors = bert_tensors() | _classifier(labels)
    return write_bert(folder, tensors=tensors, **_names("BertForSequenceClassification", labels) | settings)


def write_tagger(folder, labels=TAGS):
    tensors = _body() | _classifier(labels)
    return write_bert(folder, tensors=tensors, **_names("BertForTokenClassification", labels))


def write_splade(folder, **pooling):
    shapes = {"transform.dense.weight": (WIDTH, WIDTH), "bias": len(WORDS)}
    shapes |= {f"transform.{name}": WIDTH for name in ("dense.bias", "LayerNorm.weight", "LayerNorm.bias")}
    head = {f"cls.predictions.{name}": tensor for name, tensor in _random(**shapes).items()}
    head["cls.predictions.bias"] -= 2  # so that some words weigh nothing
    write_bert(folder, tensors=_body() | head, architectures=["BertForMaskedLM"])
    write_modules(folder, ("SpladePooling", {"pooling_strategy": "max"} | pooling))
    return folder


def write_decoder_embedder(folder):
    """Saved as Qwen3-Embedding-8B is: it calls itself a language model with its own head, and has none."""
    config = tiny.LLAMA | tiny.FAMILIES["qwen3"]
    tensors = {name.removeprefix("model."): tensor for name, tensor in tiny.llama_tensors(config).items()}
    config |= {"architectures": ["Qwen3ForCausalLM"], "tie_word_embeddings": False}
    tiny.write_checkpoint(folder, tensors=tensors, **config)
    write_modules(folder, ("Pooling", {"pooling_mode_lasttoken": True}), ("Normalize", None))
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "find "}})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 100})
    return folder


def write_decoder_reranker(folder, template=JUDGE_TEMPLATE, **settings):
    config = tiny.FAMILIES["qwen3"] | {"architectures": ["Qwen3ForCausalLM"], "tie_word_embeddings": False}
    tiny.write_checkpoint(folder, **config | settings)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    write_modules(folder, ("LogitScore", {"true_token_id": YES, "false_token_id": NO}))
    modalities = {"text": {"method": "forward"}, "message": {"method": "forward", "format": "flat"}}
    transformer = {"transformer_task": "text-generation", "modality_config": modalities}
    write_json(folder / "sentence_bert_config.json", transformer)
    return folder
