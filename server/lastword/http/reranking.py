"""Rerank as every dialect uses it."""

import math
from collections.abc import Callable

from aiohttp import web

from lastword.http import unsupported
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.settings import read_input_limit
from lastword.v1 import inference_pb2 as pb

_BULK_RESULTS = 256


def read_rerank(fields: Fields, documents: str = "documents") -> pb.RerankRequest:
    """The request that Cohere and Jina made common, with what others have added to it."""
    unsupported.refuse(fields, unsupported.RERANK)
    top_n, (truncates, limit) = fields.take("top_n", "top_k", becomes="top_n"), read_input_limit(fields)
    per_document = fields.take("max_tokens_per_doc", becomes="max_document_tokens")
    activation = fields.take("use_activation", "activation")
    return pb.RerankRequest(
        model=fields.text("model"),
        query=fields.need("query").text(),
        documents=[_document(item) for item in fields.need(documents, becomes="documents").items()],
        top_n=(top_n.integer() or None) if top_n else None,
        truncate=fields.flag("truncate") or truncates,
        max_input_tokens=limit,
        max_document_tokens=(per_document.integer() or None) if per_document else None,
        raw_scores=fields.flag("raw_scores") or bool(activation and not activation.flag()),
    )


def _document(given: Value) -> str:
    if not isinstance(given.raw, dict):
        return given.text()
    document = given.fields()
    document.forbid("image", "only text can be ranked")
    return document.need("text").text()


async def rerank(
    exchange: Exchange,
    proto: pb.RerankRequest,
    write: Callable[[pb.RerankResponse], object],
    *,
    repeats_documents: bool = False,
) -> web.Response:
    proto.request_id = exchange.request_id
    ranked = await exchange.services.inference.rerank(proto, exchange.headers)
    exchange.note_usage(ranked.usage)
    is_large = repeats_documents or len(ranked.results) > _BULK_RESULTS
    return await exchange.build_reply(lambda: write(ranked), is_large=is_large)


def sigmoid(logit: float) -> float:
    """Cohere and TEI score from 0 to 1, whatever activation the model declares."""
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))
