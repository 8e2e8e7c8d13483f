"""What a request's body asks for, and of which model, where the body names none."""

from collections.abc import Callable
from typing import Protocol

from aiohttp import web

from lastword.core.errors import Reason, Refusal, invalid
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.listing import as_text, named_model, tasks_of, usable_models
from lastword.v1 import inference_pb2 as pb
from lastword.v1 import models_pb2

MODEL_PATH = "/models/{model:.+}"

_TASKS = {"embed", "rerank", "classify"}
_SUGGESTED = 8


class Job(Protocol):
    @property
    def proto(self) -> pb.EmbedRequest | pb.RerankRequest | pb.ClassifyRequest: ...

    async def reply(self, exchange: Exchange) -> web.Response: ...


async def run(read: Callable[[Fields], Job], exchange: Exchange, model: str = "") -> web.Response:
    job = await exchange.read(read)
    job.proto.model = model or addressed_name(exchange) or job.proto.model
    return await job.reply(exchange)


def addressed_name(exchange: Exchange) -> str:
    return as_text(exchange.request.match_info.get("model", ""))


async def addressed_model(exchange: Exchange) -> models_pb2.Model:
    """The one in the path, else the only one that TEI could serve."""
    with exchange.reporting():
        if name := addressed_name(exchange):
            return await named_model(exchange, name)
        able = [model for model in await usable_models(exchange) if _TASKS.intersection(tasks_of(model))]
        if len(able) > 1:
            addresses = " or ".join(f"/models/{model.name}" for model in able[:_SUGGESTED])
            raise invalid("model", f"could be any of {len(able)}: add {addresses} to the address")
        if not able:
            raise Refusal(Reason.MODEL_NOT_FOUND, "there is no model that can embed, rerank or classify")
        return able[0]
