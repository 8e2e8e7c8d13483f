"""/rerank with `texts`"""

from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.reranking import read_rerank, rerank, sigmoid
from lastword.http.tei.address import addressed_name
from lastword.v1 import inference_pb2 as pb


@dataclass(frozen=True)
class Ranks:
    proto: pb.RerankRequest
    repeats_documents: bool
    score: Callable[[float], float]

    @classmethod
    def read(cls, fields: Fields, texts: Value) -> "Ranks":
        proto = read_rerank(fields, texts)
        wants_logits, proto.raw_scores = proto.raw_scores, True
        return cls(proto, fields.flag("return_text"), float if wants_logits else sigmoid)

    def write(self, ranked: pb.RerankResponse) -> list[Json]:
        return [
            {"index": result.index, "score": self.score(result.score)}
            | ({"text": self.proto.documents[result.index]} if self.repeats_documents else {})
            for result in ranked.results
        ]


async def rank(exchange: Exchange) -> web.Response:
    job = await exchange.read(lambda fields: Ranks.read(fields, fields.need("texts", becomes="documents")))
    job.proto.model = addressed_name(exchange)
    return await rerank(exchange, job.proto, job.write, repeats_documents=job.repeats_documents)
