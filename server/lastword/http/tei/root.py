"""A POST to the address itself, as InferenceClient sends. The body and the model say what it means."""

from functools import partial

from aiohttp import web

from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.listing import tasks_of
from lastword.http.tei.embeddings import read_dense, read_similarity, read_sparse
from lastword.http.tei.jobs import Job, addressed_model, addressed_name, run
from lastword.http.tei.predictions import read_predictions
from lastword.http.tei.ranks import read_ranks
from lastword.v1 import models_pb2


async def infer(exchange: Exchange) -> web.Response:
    model = await addressed_model(exchange)
    return await run(partial(_read, model), exchange, addressed_name(exchange) or model.name)


def _read(model: models_pb2.Model, fields: Fields) -> Job:
    if fields.peek("query") is not None:
        return read_ranks(fields)
    if isinstance(fields.peek("inputs"), dict):
        return read_similarity(fields)
    if fields.peek("parameters") is not None or "embed" not in tasks_of(model):
        return read_predictions(fields)
    return read_sparse(fields) if model.sparse else read_dense(fields)
