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


def validate_embed(asked: pb.EmbedRequest, model: Embedder) -> EmbeddingRequest:
    check_fingerprint("fingerprint", asked.fingerprint, model)
    dimensions = asked.dimensions if asked.HasField("dimensions") else model.dimensions
    check_range("dimensions", dimensions, 1, model.dimensions)
    _check_texts("texts", asked.texts, model)
    return EmbeddingRequest(
        _inputs(asked, model).texts(asked.texts, prompt_name=asked.prompt_name, truncate=asked.truncate),
        priority=asked.priority,
        normalize=asked.normalize if asked.HasField("normalize") else model.normalize,
        dimensions=dimensions,
    )


def validate_rerank(asked: pb.RerankRequest, model: Embedder) -> EmbeddingRequest:
    if not asked.query:
        raise invalid("query", "is empty: say what the documents should answer")
    check_text_size("query", len(asked.query.encode()), model)
    if asked.HasField("top_n"):
        check_range("top_n", asked.top_n, 1)
    _check_texts("documents", asked.documents, model)
    pairs = _inputs(asked, model).pairs(asked.query, asked.documents, truncate=asked.truncate)
    return EmbeddingRequest(pairs, priority=asked.priority)


def _inputs(asked: pb.EmbedRequest | pb.RerankRequest, model: Embedder) -> EmbeddingInputs:
    if not asked.HasField("max_input_tokens"):
        return model.inputs
    # There must be room for the special tokens, and a token of each text.
    [empty] = model.tokenizer.encode_all(
        [("", "")] if model.task is Task.RERANK else [""], model.context_length
    )
    check_range("max_input_tokens", asked.max_input_tokens, len(empty) + 1 + (model.task is Task.RERANK))
    return dataclasses.replace(model.inputs, context_length=min(asked.max_input_tokens, model.context_length))


def _check_texts(field: str, texts: Sequence[str], model: Embedder) -> None:
    if not texts:
        raise invalid(field, "is empty: send at least one")
    check_count(field, texts, limits.TEXTS)
    for index, text in enumerate(texts):
        check_text_size(f"{field}[{index}]", len(text.encode()), model)
