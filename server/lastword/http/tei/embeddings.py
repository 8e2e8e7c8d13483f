"""/embed, /embed_sparse and /similarity"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from aiohttp import web

from lastword.http.body import Json
from lastword.http.embedding import Embedded, embed, read_embed, read_settings
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.v1 import inference_pb2 as pb


@dataclass(frozen=True)
class Vectors:
    proto: pb.EmbedRequest
    write: Callable[[Embedded], object]

    async def reply(self, exchange: Exchange) -> web.Response:
        return await embed(exchange, self.proto, self.write)


def read_dense(fields: Fields) -> Vectors:
    """TEI normalises unless it is told not to, whatever the model declares."""
    fields.forbid("encoding_format", "use /v1/embeddings", ("float",))
    proto = read_embed(fields, "inputs")
    proto.normalize = proto.normalize or not proto.HasField("normalize")
    return Vectors(proto, Embedded.rows)


def read_sparse(fields: Fields) -> Vectors:
    proto = read_embed(fields, "inputs")
    proto.sparse = True
    return Vectors(proto, lambda embedded: embedded.rows(_entries))


def read_similarity(fields: Fields) -> Vectors:
    inputs = fields.need("inputs", becomes="texts").fields()
    texts = [
        inputs.need("source_sentence").text(),
        *(item.text() for item in inputs.need("sentences").items()),
    ]
    proto = read_settings(fields.inner("parameters"), texts)
    proto.model, proto.normalize = fields.text("model"), True
    return Vectors(proto, _cosines)


def _entries(row: pb.Embedding) -> list[Json]:
    return [{"index": index, "value": value} for index, value in zip(row.token_ids, row.values, strict=True)]


def _cosines(embedded: Embedded) -> list[float]:
    source, *others = embedded.embeddings
    vector = np.array(source.values)
    return [float(vector @ np.array(other.values)) for other in others]
