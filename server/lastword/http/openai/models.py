"""/v1/models. Anthropic has the same path, so a reply has its fields too."""

from aiohttp import web

from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.listing import named_model, tasks_of, usable_models
from lastword.v1 import models_pb2 as pb


async def list_all(exchange: Exchange) -> web.Response:
    models = await usable_models(exchange)
    first, last = (models[0].name, models[-1].name) if models else (None, None)
    page = {"has_more": False, "first_id": first, "last_id": last}
    return exchange.reply({"object": "list", "data": map(_describe, models), **page})


async def retrieve(exchange: Exchange) -> web.Response:
    return exchange.reply(_describe(await named_model(exchange, exchange.request.match_info["name"])))


def _describe(model: pb.Model) -> Json:
    return {
        "id": model.name,
        "object": "model",
        "created": model.update_time.seconds,
        "owned_by": "lastword",
        "max_model_len": model.context_length or None,  # under vLLM's name
        "type": "model",
        "display_name": model.name,
        "created_at": model.update_time.ToJsonString(),
        "lifecycle": "active",
        "max_input_tokens": model.context_length or None,
        "lastword": {
            "state": pb.ModelState.Name(model.state).removeprefix("MODEL_STATE_"),
            "tasks": tasks_of(model),
            "versions": model.versions,
            "aliases": model.aliases,
            "sees_images": model.sees_images,
        },
    }
