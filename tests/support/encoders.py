"""Encoders for tests: real ones, tiny random ones, and the few calls that go from a folder to vectors."""

import json

import numpy as np
import tokenizers
from safetensors.numpy import save_file
from tokenizers import pre_tokenizers, processors

from lastword.convert.pull import build_encoder
from lastword.convert.sources.hub import open_source
from lastword.core.endings import StopReason
from lastword.core.events import Embedded
from lastword.core.requests import EmbeddingRequest
from lastword.engine.embed.engine import EmbeddingEngine
from lastword.engine.embed.scheduler import EmbeddingLimits
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.repository.embedding_settings import EmbeddingOverrides, read_embedding_settings
from lastword.runtime.encoder import GraphEncoder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
XENOVA = "Xenova/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

WIDTH = 16
WORDS = ["<s>", "<pad>", "</s>", "<unk>", "query", ":", *"abcdefghij"]
TINY_BERT = {
    "model_type": "bert",
    "vocab_size": len(WORDS),
    "hidden_size": WIDTH,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 24,
}


def build(source, folder, precision="fp32"):
    folder.mkdir(parents=True)
    build_encoder(open_source(str(source), None), folder, precision, "Building")
    return folder


def drain(engine):
    events = []
    while not engine.is_idle:
        plan, admissions = engine.plan()
        events += admissions + engine.run(plan)
    return events


class Embedder:
    """A version folder, loaded as the server loads it."""

    def __init__(self, folder, encoder=None, **overrides):
        self.encoder = encoder = encoder or GraphEncoder(folder / "model.onnx", threads=1)
        self.settings = read_embedding_settings(
            folder,
            EmbeddingOverrides(**overrides),
            width=encoder.width,
            output=getattr(encoder, "output", EncoderOutput.STATES),
        )
        self.inputs = self.settings.inputs
        self.engine = EmbeddingEngine(encoder, self.settings.head, EmbeddingLimits.for_width(encoder.width))

    def embed(self, texts, **options):
        return self._run(self.inputs.texts(texts, **options))

    def rerank(self, query, documents, **options):
        logits = self._run(self.inputs.pairs(query, documents, **options))[:, 0]
        return self.settings.score_activation(logits)

    def _run(self, texts):
        settings = self.settings
        self.engine.add(EmbeddingRequest(texts, normalize=settings.normalize, dimensions=settings.dimensions))
        events = drain(self.engine)
        assert events[-1].ending.reason is StopReason.COMPLETE, events[-1].ending
        return np.concatenate([event.results for event in events if isinstance(event, Embedded)])


def cosines(ours, theirs):
    return (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def word_tokenizer():
    """Each of WORDS is a token. The halves of a pair have token types 0 and 1, as BERT's do."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>")
    )
    tokenizer.add_special_tokens(WORDS[:4])
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


def bert_tensors():
    matrices = {
        "embeddings.word_embeddings": (len(WORDS), WIDTH),
        "embeddings.position_embeddings": (TINY_BERT["max_position_embeddings"], WIDTH),
        "embeddings.token_type_embeddings": (2, WIDTH),
        "embeddings.LayerNorm": (WIDTH,),
        "pooler.dense": (WIDTH, WIDTH),
        "classifier": (1, WIDTH),
    }
    layer = {f"attention.{name}": (WIDTH, WIDTH) for name in ("self.query", "self.key", "self.value")}
    layer |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    layer |= {"intermediate.dense": (32, WIDTH), "output.dense": (WIDTH, 32), "output.LayerNorm": (WIDTH,)}
    matrices |= {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    shapes = {f"{name}.weight": shape for name, shape in matrices.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in matrices.items() if "_embeddings" not in name}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}


def write_bert(folder, *, tensors=None, cross=False, **settings):
    head = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"}} if cross else {}
    write_json(folder / "config.json", TINY_BERT | head | settings)
    word_tokenizer().save(str(folder / "tokenizer.json"))
    save_file(tensors or bert_tensors(), folder / "model.safetensors")
    return folder


def write_modules(folder, *modules):
    """Each module is its class's name and its config, which may be None."""
    entries = [{"type": "sentence_transformers.models.Transformer", "path": ""}]
    for index, (kind, config) in enumerate(modules, 1):
        entries.append({"type": f"sentence_transformers.models.{kind}", "path": f"{index}_{kind}"})
        if config is not None:
            write_json(folder / f"{index}_{kind}/config.json", config)
    write_json(folder / "modules.json", entries)
