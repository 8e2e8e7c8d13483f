"""/rerank with `texts`"""

from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.reranking import read_rerank, rerank, sigmoid
from lastword.v1 import inference_pb2 as pb


@dataclass(frozen=True)
class Ranks:
    proto: pb.RerankRequest
    repeats_documents: bool
    score: Callable[[float], float]

    async def reply(self, exchange: Exchange) -> web.Response:
        return await rerank(exchange, self.proto, self._write, repeats_documents=self.repeats_documents)

    def _write(self, ranked: pb.RerankResponse) -> list[Json]:
        return [
            {"index": result.index, "score": self.score(result.score)}
            | ({"text": self.proto.documents[result.index]} if self.repeats_documents else {})
            for result in ranked.results
        ]


def read_ranks(fields: Fields) -> Ranks:
    proto = read_rerank(fields, "texts")
    wants_logits, proto.raw_scores = proto.raw_scores, True
    return Ranks(proto, fields.flag("return_text"), float if wants_logits else sigmoid)
