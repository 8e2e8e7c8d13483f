"""Turns what a caller asked of Embed or Rerank into an EmbeddingRequest, or refuses it."""

import dataclasses
from collections.abc import Sequence

from lastword.core import limits
from lastword.core.errors import invalid
from lastword.core.limits import check_count, check_range
from lastword.core.requests import EmbeddingRequest, Task
from lastword.requests.checks import check_fingerprint, check_text_size
from lastword.requests.model import Embedder
from lastword.text.embedding_inputs import EmbeddingInputs
from lastword.v1 import inference_pb2 as pb


def validate_embed(proto: pb.EmbedRequest, model: Embedder) -> EmbeddingRequest:
    check_fingerprint("fingerprint", proto.fingerprint, model)
    dimensions = proto.dimensions if proto.HasField("dimensions") else model.dimensions
    check_range("dimensions", dimensions, 1, model.dimensions)
    _check_texts("texts", proto.texts, model)
    return EmbeddingRequest(
        _inputs(proto, model).texts(proto.texts, prompt_name=proto.prompt_name, truncate=proto.truncate),
        priority=proto.priority,
        normalize=proto.normalize if proto.HasField("normalize") else model.normalize,
        dimensions=dimensions,
    )


def validate_rerank(proto: pb.RerankRequest, model: Embedder) -> EmbeddingRequest:
    if not proto.query:
        raise invalid("query", "is empty: say what the documents should answer")
    check_text_size("query", len(proto.query.encode()), model)
    if proto.HasField("top_n"):
        check_range("top_n", proto.top_n, 1)
    _check_texts("documents", proto.documents, model)
    pairs = _inputs(proto, model).pairs(proto.query, proto.documents, truncate=proto.truncate)
    return EmbeddingRequest(pairs, priority=proto.priority)


def _inputs(proto: pb.EmbedRequest | pb.RerankRequest, model: Embedder) -> EmbeddingInputs:
    if not proto.HasField("max_input_tokens"):
        return model.inputs
    # There must be room for the special tokens, and a token of each text.
    frame = model.tokenizer.pair_frame if model.task is Task.RERANK else model.tokenizer.frame
    check_range("max_input_tokens", proto.max_input_tokens, frame.size + 1 + (model.task is Task.RERANK))
    return dataclasses.replace(model.inputs, context_length=min(proto.max_input_tokens, model.context_length))


def _check_texts(field: str, texts: Sequence[str], model: Embedder) -> None:
    if not texts:
        raise invalid(field, "is empty: send at least one")
    check_count(field, texts, limits.TEXTS)
    for index, text in enumerate(texts):
        check_text_size(f"{field}[{index}]", len(text.encode()), model)
