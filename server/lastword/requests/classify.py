"""Turns what a caller asked of Classify into an EmbeddingRequest, or refuses it."""

from lastword.core.errors import Reason, Refusal, invalid
from lastword.core.limits import check_range
from lastword.core.requests import EmbeddingRequest
from lastword.requests.embed import check_texts, inputs_for
from lastword.requests.model import Embedder
from lastword.v1 import inference_pb2 as pb

_LABELS_IN_A_REPLY = 1 << 17  # which keeps it near the 4 MiB that a gRPC client takes by default


def validate_classify(proto: pb.ClassifyRequest, model: Embedder) -> EmbeddingRequest:
    check_texts("texts", proto.texts, model)
    if proto.text_pairs:
        if len(proto.text_pairs) != len(proto.texts):
            count = f"{len(proto.text_pairs):,} entries for {len(proto.texts):,} texts"
            raise invalid("text_pairs", f"has {count}: send one for each, or none")
        check_texts("text_pairs", proto.text_pairs, model)
    if any(proto.text_pairs) and model.context_length <= model.inputs.special_count(in_pairs=True):
        raise invalid("text_pairs", f"cannot fit in the model's {model.context_length} tokens")
    inputs = inputs_for(proto, model, in_pairs=any(proto.text_pairs))
    if model.gives_spans:
        _check_suits_spans(proto, model)
        texts = inputs.texts_with_words(proto.texts, truncate=proto.truncate)
    else:
        _check_label_count(proto, model)
        texts = inputs.texts_or_pairs(proto.texts, proto.text_pairs, truncate=proto.truncate)
    return EmbeddingRequest(texts, priority=proto.priority)


def _check_suits_spans(proto: pb.ClassifyRequest, model: Embedder) -> None:
    for field, is_set in (("text_pairs", any(proto.text_pairs)), ("top_n", proto.HasField("top_n"))):
        if is_set:
            problem = f"{model.name} labels the spans in a text, and has no use for {field}: leave it out"
            raise Refusal(Reason.UNSUPPORTED_BY_MODEL, problem, field=field)


def _check_label_count(proto: pb.ClassifyRequest, model: Embedder) -> None:
    if proto.HasField("top_n"):
        check_range("top_n", proto.top_n, 1)
    count = len(proto.texts) * min(proto.top_n or len(model.labels), len(model.labels))
    if count > _LABELS_IN_A_REPLY:
        problem = f"would give {count:,} labels, and a reply holds {_LABELS_IN_A_REPLY:,}"
        raise invalid("texts", f"{problem}: send fewer, or ask for fewer with top_n")
