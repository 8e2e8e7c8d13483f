"""/v1/embeddings, and /v1/rerank in the shape that Jina and Cohere made common."""

import base64
from dataclasses import dataclass
from functools import partial

import numpy as np
from aiohttp import web

from lastword.http import reranking
from lastword.http.body import Json
from lastword.http.embedding import Embedded, embed, read_embed
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.tei.ranks import Ranks, read_ranks
from lastword.v1 import inference_pb2 as pb


async def create(exchange: Exchange) -> web.Response:
    proto, encoding = await exchange.read(_read_embed)
    return await embed(exchange, proto, partial(_write_vectors, encoding))


async def rerank(exchange: Exchange) -> web.Response:
    return await (await exchange.read(_read_rerank)).reply(exchange)


def _read_embed(fields: Fields) -> tuple[pb.EmbedRequest, str]:
    proto, encoding = read_embed(fields, "input"), fields.take("encoding_format")
    return proto, encoding.one_of("float", "base64") if encoding else "float"


def _write_vectors(encoding: str, embedded: Embedded) -> Json:
    def write(row: pb.Embedding) -> Json:
        vector = _packed(row) if encoding == "base64" else row.values
        return {"object": "embedding", "index": row.index, "embedding": vector}

    data = embedded.rows(write)
    return _listing(embedded.done.model, embedded.done.usage) | {"data": data, "lastword": embedded.ending}


def _packed(row: pb.Embedding) -> str:
    return base64.b64encode(np.array(row.values, "<f4").tobytes()).decode()


@dataclass(frozen=True)
class _Results:
    proto: pb.RerankRequest
    repeats_documents: bool

    async def reply(self, exchange: Exchange) -> web.Response:
        repeats = self.repeats_documents
        return await reranking.rerank(exchange, self.proto, self._write, repeats_documents=repeats)

    def _write(self, ranked: pb.RerankResponse) -> Json:
        results = [
            {"index": result.index, "relevance_score": result.score}
            | ({"document": {"text": self.proto.documents[result.index]}} if self.repeats_documents else {})
            for result in ranked.results
        ]
        cut = {"truncated_token_count": ranked.usage.truncated_token_count}
        return _listing(ranked.model, ranked.usage) | {"results": results, "lastword": cut}


def _read_rerank(fields: Fields) -> _Results | Ranks:
    """TEI has the same path, and calls its documents `texts`."""
    if fields.peek("texts") is not None and fields.peek("documents") is None:
        return read_ranks(fields)
    proto = reranking.read_rerank(fields)
    return _Results(proto, any([fields.flag("return_documents"), fields.flag("return_text")]))


def _listing(model: str, usage: pb.Usage) -> Json:
    counts = dict.fromkeys(("prompt_tokens", "total_tokens"), usage.prompt_token_count)
    return {"object": "list", "model": model, "usage": counts}
