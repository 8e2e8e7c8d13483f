"""A POST to the address itself, as huggingface_hub's client sends. The model decides what it means."""

from aiohttp import web

from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.listing import tasks_of
from lastword.http.tei import embeddings, predictions, ranks
from lastword.http.tei.address import addressed_model


async def infer(exchange: Exchange) -> web.Response:
    model = await addressed_model(exchange, "embed", "classify", "rerank")
    if "rerank" in tasks_of(model):
        return await ranks.rank(exchange)
    if "classify" in tasks_of(model):
        return await predictions.predict(exchange, model.name)
    return await embeddings.run(embeddings.read_sparse if model.sparse else _read_dense, exchange, model.name)


def _read_dense(fields: Fields) -> embeddings.Job:
    if isinstance(fields.peek("inputs"), dict):
        return embeddings.read_similarity(fields)
    # Or a call to classify would get a vector, and take it for scores.
    fields.forbid("parameters", "this model embeds, and cannot classify", ())
    return embeddings.read_dense(fields)
