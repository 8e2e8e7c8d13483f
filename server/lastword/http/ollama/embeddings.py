"""/api/embed, and the older /api/embeddings"""

from collections.abc import Callable

from aiohttp import web

from lastword.core.requests import Task
from lastword.http.body import Json
from lastword.http.embedding import Embedded, embed, read_texts
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.ollama.keep_alive import KeepAlive
from lastword.v1 import inference_pb2 as pb


async def embed_many(exchange: Exchange) -> web.Response:
    proto, keep_alive = await exchange.read(_read_many)

    def write(embedded: Embedded) -> Json:
        return {
            "model": keep_alive.name,
            "embeddings": embedded.rows(),
            **keep_alive.durations(),
            "prompt_eval_count": embedded.done.usage.prompt_token_count,
            "lastword": embedded.ending,
        }

    return await _answer(exchange, proto, keep_alive, write)


async def embed_one(exchange: Exchange) -> web.Response:
    def write(embedded: Embedded) -> Json:
        return {"embedding": embedded.embeddings[0].values if embedded.embeddings else []}

    return await _answer(exchange, *await exchange.read(_read_one), write)


async def _answer(
    exchange: Exchange, proto: pb.EmbedRequest, keep_alive: KeepAlive, write: Callable[[Embedded], Json]
) -> web.Response:
    if not proto.texts:
        await keep_alive.load_or_unload(exchange)
        return exchange.reply(write(Embedded([], pb.EmbedDone())))
    model = await keep_alive.load(exchange)
    proto.model = keep_alive.our_name
    if not 0 < proto.dimensions <= model.embedding_dimensions:
        proto.ClearField("dimensions")  # Ollama then gives the whole vector
    try:
        return await embed(exchange, proto, write)
    finally:
        keep_alive.apply_keep_alive(exchange)


def _read_many(fields: Fields) -> tuple[pb.EmbedRequest, KeepAlive]:
    keep_alive = KeepAlive.read(fields, Task.EMBED)
    given, dimensions = fields.take("input", becomes="texts"), fields.take("dimensions")
    proto = pb.EmbedRequest(
        texts=read_texts(given) if given and given.raw != "" else [],
        normalize=True,
        truncate=fields.flag("truncate", default=True),
        dimensions=dimensions.integer() if dimensions else None,
    )
    return proto, keep_alive


def _read_one(fields: Fields) -> tuple[pb.EmbedRequest, KeepAlive]:
    keep_alive, text = KeepAlive.read(fields, Task.EMBED), fields.text("prompt")
    proto = pb.EmbedRequest(texts=[text] if text else [], truncate=fields.flag("truncate"))
    return proto, keep_alive
