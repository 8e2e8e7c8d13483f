"""/props, /slots, /metrics and /health. A slot is a place for one running request."""

import itertools
from http import HTTPStatus
from importlib.metadata import version

from aiohttp import web

from lastword.core.errors import Reason
from lastword.core.requests import Task
from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.listing import check_ready, check_server_ready, named_model
from lastword.http.llama_cpp.parameters import sampling_parameters
from lastword.http.status import HttpRefusal
from lastword.v1 import models_pb2 as pb


async def props(exchange: Exchange) -> web.Response:
    model = await _model(exchange)
    parameters = {"seed": -1, "repeat_last_n": -1, "n_predict": model.default_max_tokens}
    parameters |= sampling_parameters(model.sampling_defaults)
    settings = {"model": model.name, "n_ctx": model.context_length, "params": parameters}
    return exchange.reply(
        {
            "default_generation_settings": settings,
            "total_slots": model.max_batch_size,
            "model_alias": model.name,
            "model_path": model.name,
            "chat_template": model.chat_template,
            "modalities": {"vision": model.sees_images, "audio": False},
            "build_info": f"lastword {version('lastword')}",
        }
    )


async def slots(exchange: Exchange) -> web.Response:
    model = await _model(exchange)
    load = exchange.services.models.get_load(exchange.headers)
    running = [sequence for sequence in load.sequences if sequence.model == model.name]
    _check_for_slot(exchange, has_one=len(running) < model.max_batch_size)
    places = enumerate(itertools.zip_longest(range(model.max_batch_size), running))
    return exchange.reply([_slot(number, model, sequence) for number, (_, sequence) in places])


async def metrics(exchange: Exchange) -> web.Response:
    headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8", "Cache-Control": "no-store"}
    return web.Response(body=exchange.services.scrape(), headers=headers)


async def health(exchange: Exchange) -> web.Response:
    """It needs no key, so it names no model."""
    check_server_ready(exchange)
    runners = [runner for runner in exchange.services.catalog.runners if runner.model.task is Task.GENERATE]
    has_room = any(len(runner.streams) < runner.model.capacity.max_running for runner in runners)
    _check_for_slot(exchange, has_one=has_room or not runners)
    return exchange.reply({"status": "ok"})


async def _model(exchange: Exchange) -> pb.Model:
    model = await named_model(exchange, exchange.request.query.get("model", ""), Task.GENERATE)
    check_ready(model)
    return model


def _check_for_slot(exchange: Exchange, *, has_one: bool) -> None:
    if not has_one and exchange.request.query.get("fail_on_no_slot", "0") not in ("0", "false"):
        raise HttpRefusal(HTTPStatus.SERVICE_UNAVAILABLE, "no slot available", reason=Reason.QUEUE_FULL)


def _slot(number: int, model: pb.Model, sequence: pb.RunningSequence | None) -> Json:
    slot: Json = {"id": number, "n_ctx": model.context_length, "is_processing": sequence is not None}
    if sequence is not None:
        slot["n_prompt_tokens"] = sequence.usage.prompt_token_count
        slot["next_token"] = [{"has_next_token": True, "n_decoded": sequence.usage.completion_token_count}]
        slot["lastword"] = {"request_id": sequence.request_id}
    return slot
