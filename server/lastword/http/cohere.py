"""Cohere's /v2/rerank."""

from functools import partial

from aiohttp import web

from lastword.core.errors import Refusal
from lastword.http.body import Json
from lastword.http.exchange import Dialect, Exchange, Route
from lastword.http.fields import Fields
from lastword.http.reranking import read_rerank, rerank, sigmoid
from lastword.http.status import cause_of
from lastword.v1 import inference_pb2 as pb

_DOCUMENT_TOKENS = 4096
_PRIORITIES = range(1000)


async def _rerank(exchange: Exchange) -> web.Response:
    return await rerank(exchange, await exchange.read(_read), partial(_write, exchange.request_id))


def _read(fields: Fields) -> pb.RerankRequest:
    """Cohere always cuts long documents, and its lowest priority runs first."""
    fields.forbid("relevant_spans", "a document is scored whole")
    fields.forbid("raw_scores", "use /v1/rerank")
    proto = read_rerank(fields)
    proto.truncate = proto.raw_scores = True
    proto.max_document_tokens = proto.max_document_tokens or _DOCUMENT_TOKENS
    if priority := fields.take("priority"):
        proto.priority = -priority.integer(_PRIORITIES)
    return proto


def _write(request_id: str, ranked: pb.RerankResponse) -> Json:
    meta: Json = {
        "api_version": {"version": "2"},
        "tokens": {"input_tokens": ranked.usage.prompt_token_count},
    }
    if cut := ranked.usage.truncated_token_count:
        meta["warnings"] = [f"tokens cut from long documents: {cut}"]
    results = [{"index": result.index, "relevance_score": sigmoid(result.score)} for result in ranked.results]
    return {"id": request_id, "results": results, "meta": meta}


def _error_body(refusal: Refusal) -> Json:
    return {"message": str(refusal), "lastword": cause_of(refusal)}


COHERE = Dialect(prefix="/v2/", routes=(Route("POST", "/v2/rerank", _rerank, "Rerank"),), error=_error_body)
