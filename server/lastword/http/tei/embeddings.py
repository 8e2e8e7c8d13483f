"""/embed, /embed_sparse and /similarity"""

from collections.abc import Callable
from functools import partial

import numpy as np
from aiohttp import web

from lastword.http.body import Json, LongList
from lastword.http.embedding import Embedded, embed, read_embed, read_settings
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.tei.address import addressed_name
from lastword.v1 import inference_pb2 as pb

Job = tuple[pb.EmbedRequest, Callable[[Embedded], object]]
"""A request, and what writes its reply."""


async def run(read: Callable[[Fields], Job], exchange: Exchange, model: str = "") -> web.Response:
    proto, write = await exchange.read(read)
    proto.model = model or addressed_name(exchange) or proto.model
    return await embed(exchange, proto, write)


def read_dense(fields: Fields) -> Job:
    """TEI normalises unless it is told not to, whatever the model declares."""
    fields.forbid("encoding_format", "use /v1/embeddings", ("float",))
    proto = read_embed(fields, "inputs")
    proto.normalize = proto.normalize or not proto.HasField("normalize")
    return proto, lambda embedded: [row.values for row in embedded.embeddings]


def read_sparse(fields: Fields) -> Job:
    proto = read_embed(fields, "inputs")
    proto.sparse = True
    return proto, lambda embedded: LongList(lambda: map(_entries, embedded.embeddings))


def read_similarity(fields: Fields) -> Job:
    inputs = fields.need("inputs", becomes="texts").fields()
    texts = [
        inputs.need("source_sentence").text(),
        *(item.text() for item in inputs.need("sentences").items()),
    ]
    proto = read_settings(fields.inner("parameters"), texts)
    proto.model, proto.normalize = fields.text("model"), True
    return proto, _cosines


def _entries(row: pb.Embedding) -> list[Json]:
    return [{"index": index, "value": value} for index, value in zip(row.token_ids, row.values, strict=True)]


def _cosines(embedded: Embedded) -> list[float]:
    source, *others = embedded.embeddings
    vector = np.array(source.values)
    return [float(vector @ np.array(other.values)) for other in others]


dense = partial(run, read_dense)
sparse = partial(run, read_sparse)
similarity = partial(run, read_similarity)
