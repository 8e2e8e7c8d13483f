"""Which model a request means, where its body names none."""

from lastword.core.errors import Reason, Refusal, invalid
from lastword.http.exchange import Exchange
from lastword.http.listing import named_model, tasks_of, usable_models
from lastword.v1 import models_pb2 as pb

MODEL_PATH = "/models/{model:.+}"


def addressed_name(exchange: Exchange) -> str:
    # A path may hold bytes that are not UTF-8.
    return exchange.request.match_info.get("model", "").encode(errors="replace").decode()


async def addressed_model(exchange: Exchange, *tasks: str) -> pb.Model:
    """The one in the path, else the only one that has one of `tasks`."""
    with exchange.reporting():
        if name := addressed_name(exchange):
            return await named_model(exchange, name)
        able = [model for model in await usable_models(exchange) if set(tasks) & set(tasks_of(model))]
        if len(able) > 1:
            addresses = " or ".join(f"/models/{model.name}" for model in able[:8])
            raise invalid("model", f"could be any of {len(able)}: add {addresses} to the address")
        if not able:
            raise Refusal(Reason.MODEL_NOT_FOUND, f"there is no model that can {' or '.join(tasks)}")
        return able[0]
