"""Turns what a caller asked of Embed or Rerank into an EmbeddingRequest, or refuses it."""

import dataclasses
from collections.abc import Sequence

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, invalid
from lastword.core.limits import check_count, check_range
from lastword.core.requests import EmbeddingRequest
from lastword.requests.checks import check_fingerprint, check_text_size
from lastword.requests.model import Embedder
from lastword.system.stopping import may_stop
from lastword.text.embedding_inputs import EmbeddingInputs
from lastword.v1 import inference_pb2 as pb

_LEAST_SECONDS_PER_TEXT = 1e-5


def validate_embed(proto: pb.EmbedRequest, model: Embedder) -> EmbeddingRequest:
    check_fingerprint("fingerprint", proto.fingerprint, model)
    _check_sparseness(proto, model)
    dimensions = proto.dimensions if proto.HasField("dimensions") else model.dimensions
    check_range("dimensions", dimensions, 1, model.dimensions)
    check_texts("texts", proto.texts, model)
    inputs = inputs_for(proto, model, in_pairs=False)
    return EmbeddingRequest(
        inputs.texts(proto.texts, prompt_name=proto.prompt_name, truncate=proto.truncate),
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
    if proto.HasField("max_document_tokens"):
        check_range("max_document_tokens", proto.max_document_tokens, 1)
    check_texts("documents", proto.documents, model)
    pairs = inputs_for(proto, model, in_pairs=True).pairs(
        proto.query, proto.documents, truncate=proto.truncate, document_tokens=proto.max_document_tokens
    )
    return EmbeddingRequest(pairs, priority=proto.priority)


def inputs_for(
    proto: pb.EmbedRequest | pb.RerankRequest | pb.ClassifyRequest, model: Embedder, *, in_pairs: bool
) -> EmbeddingInputs:
    if not proto.HasField("max_input_tokens"):
        return model.inputs
    # There must be room for the special tokens, and a token of each text.
    least = model.inputs.special_count(in_pairs=in_pairs) + 1 + in_pairs
    check_range("max_input_tokens", proto.max_input_tokens, least)
    return dataclasses.replace(model.inputs, context_length=min(proto.max_input_tokens, model.context_length))


def check_texts(field: str, texts: Sequence[str], model: Embedder) -> None:
    if not texts:
        raise invalid(field, "is empty: send at least one")
    check_count(field, texts, limits.TEXTS)
    may_stop(len(texts) * _LEAST_SECONDS_PER_TEXT)
    for index, text in enumerate(texts):
        check_text_size(f"{field}[{index}]", len(text.encode()), model)


def _check_sparseness(proto: pb.EmbedRequest, model: Embedder) -> None:
    """A caller who took one kind of vector for the other would get no error later, only bad results."""
    if proto.sparse != model.is_sparse:
        kind, remedy = ("sparse", "set sparse") if model.is_sparse else ("dense", "leave out sparse")
        problem = f"{model.name} gives only {kind} vectors: {remedy}"
        raise Refusal(Reason.UNSUPPORTED_BY_MODEL, problem, field="sparse")
    if proto.sparse and proto.HasField("dimensions"):
        raise invalid("dimensions", "is for dense vectors: leave it out")
