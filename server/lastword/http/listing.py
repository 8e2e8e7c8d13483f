"""The models, as the dialects' lists and descriptions need them."""

from lastword.core.errors import Reason, Refusal
from lastword.core.requests import Task
from lastword.http.exchange import Exchange
from lastword.v1 import models_pb2 as pb


async def usable_models(exchange: Exchange) -> list[pb.Model]:
    """Clients offer whatever is listed, so a model that would refuse every request is left out."""
    states = [pb.MODEL_STATE_READY, pb.MODEL_STATE_LOADING]
    if exchange.services.catalog.loads_on_demand:
        states.append(pb.MODEL_STATE_UNLOADED)
    listed = await exchange.services.models.list(exchange.headers)
    return [model for model in listed.models if model.state in states]


async def named_model(exchange: Exchange, name: str, task: Task | None = None) -> pb.Model:
    proto = pb.GetModelRequest(model=as_text(name))
    return (await exchange.services.models.get(proto, exchange.headers, task)).model


def as_text(name: str) -> str:
    """A path or a query may hold bytes that are not UTF-8."""
    return name.encode(errors="replace").decode()


def tasks_of(model: pb.Model) -> list[str]:
    tasks = model.tasks or model.likely_tasks
    return [pb.Task.Name(task).removeprefix("TASK_").lower() for task in tasks]


def check_ready(model: pb.Model) -> None:
    if model.state == pb.MODEL_STATE_FAILED:
        raise Refusal(Reason.MODEL_FAILED, f"{model.name} cannot serve: {model.state_reason}")
    if model.state == pb.MODEL_STATE_LOADING:
        raise Refusal(Reason.MODEL_LOADING, f"{model.name} is still loading: retry shortly")
    if model.state == pb.MODEL_STATE_UNLOADED:
        raise Refusal(Reason.MODEL_NOT_LOADED, f"{model.name} is not loaded: name it in --load-model")


def check_server_ready(exchange: Exchange) -> None:
    """For routes that need no key, so it names no model."""
    catalog = exchange.services.catalog
    if catalog.is_draining:
        raise Refusal(Reason.DRAINING, "this server is shutting down")
    if not catalog.has_started_up:
        raise Refusal(Reason.MODEL_LOADING, "Loading model")  # llama.cpp's clients compare these words
    if not catalog.is_ready:
        raise Refusal(Reason.MODEL_FAILED, "this server is not ready: its log says why")
