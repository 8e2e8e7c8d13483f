"""/v1/embeddings, and /v1/rerank in the shape that Jina and Cohere made common."""

import base64
from functools import partial

import numpy as np
from aiohttp import web

from lastword.http import unsupported
from lastword.http.body import Json
from lastword.http.embedding import Embedded, embed, read_embed
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.settings import read_input_limit
from lastword.v1 import inference_pb2 as pb

_BULK_RESULTS = 256


async def create(exchange: Exchange) -> web.Response:
    proto, encoding = await exchange.read(_read_embed)
    return await embed(exchange, proto, partial(_write_vectors, encoding))


async def rerank(exchange: Exchange) -> web.Response:
    proto, returns_documents = await exchange.read(_read_rerank)
    proto.request_id = exchange.request_id
    ranked = await exchange.services.inference.rerank(proto, exchange.headers)

    def write() -> Json:
        results = [
            {"index": result.index, "relevance_score": result.score}
            | ({"document": {"text": proto.documents[result.index]}} if returns_documents else {})
            for result in ranked.results
        ]
        cut = {"truncated_token_count": ranked.usage.truncated_token_count}
        return _listing(ranked.model, ranked.usage) | {"results": results, "lastword": cut}

    return await exchange.build_reply(
        write, is_large=returns_documents or len(ranked.results) > _BULK_RESULTS
    )


def _read_embed(fields: Fields) -> tuple[pb.EmbedRequest, str]:
    proto, encoding = read_embed(fields, "input"), fields.take("encoding_format")
    return proto, encoding.one_of("float", "base64") if encoding else "float"


def _write_vectors(encoding: str, embedded: Embedded) -> Json:
    data = [
        {
            "object": "embedding",
            "index": row.index,
            "embedding": _packed(row) if encoding == "base64" else row.values,
        }
        for row in embedded.embeddings
    ]
    return _listing(embedded.done.model, embedded.done.usage) | {"data": data, "lastword": embedded.ending}


def _packed(row: pb.Embedding) -> str:
    return base64.b64encode(np.array(row.values, "<f4").tobytes()).decode()


def _read_rerank(fields: Fields) -> tuple[pb.RerankRequest, bool]:
    unsupported.refuse(fields, unsupported.RERANK)
    top_n, (truncates, limit) = fields.take("top_n", "top_k", becomes="top_n"), read_input_limit(fields)
    activation = fields.take("use_activation", "activation")
    proto = pb.RerankRequest(
        model=fields.text("model"),
        query=fields.need("query").text(),
        documents=[_document(item) for item in fields.need("documents").items()],
        top_n=(top_n.integer() or None) if top_n else None,
        truncate=fields.flag("truncate") or truncates,
        max_input_tokens=limit,
        raw_scores=fields.flag("raw_scores") or bool(activation and not activation.flag()),
    )
    return proto, any([fields.flag("return_documents"), fields.flag("return_text")])


def _document(given: Value) -> str:
    if not isinstance(given.raw, dict):
        return given.text()
    document = given.fields()
    document.forbid("image", unsupported.TEXT_ONLY)
    return document.need("text").text()


def _listing(model: str, usage: pb.Usage) -> Json:
    counts = dict.fromkeys(("prompt_tokens", "total_tokens"), usage.prompt_token_count)
    return {"object": "list", "model": model, "usage": counts}
