"""/api/tags, /api/show, /api/ps and /api/version"""

import hashlib
from datetime import UTC, datetime
from importlib.metadata import version

from aiohttp import web

from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.listing import named_model, tasks_of, usable_models
from lastword.http.ollama.names import our_spelling
from lastword.http.ollama.replies import timestamp
from lastword.v1 import models_pb2 as pb

_API_VERSION = "0.12.11"  # clients compare it with the release that brought the features that they need
_NEVER = datetime(2262, 1, 1, tzinfo=UTC)  # about as late as nanoseconds in 64 bits go
_FAMILY = "onnx"
_DETAILS = {
    "parent_model": "",
    "format": "onnx",
    "family": _FAMILY,
    "families": [_FAMILY],
    "parameter_size": "",
    "quantization_level": "",
}


async def tags(exchange: Exchange) -> web.Response:
    models = await usable_models(exchange)
    listed = [
        _entry(model) | {"size": model.stored_bytes, "modified_at": _modified(model)} for model in models
    ]
    return exchange.reply({"models": listed})


async def loaded(exchange: Exchange) -> web.Response:
    models = [model for model in await usable_models(exchange) if model.state == pb.MODEL_STATE_READY]
    return exchange.reply({"models": [_entry(model) | _keep_alive(model) for model in models]})


async def show(exchange: Exchange) -> web.Response:
    name = await exchange.read(lambda fields: fields.text("model", "name"))
    model = await named_model(exchange, await our_spelling(exchange, name))
    if model.state != pb.MODEL_STATE_READY:
        model.chat_template = await exchange.services.models.stored_template(model.name, exchange.headers)
    sizes = {"context_length": model.context_length, "embedding_length": model.embedding_dimensions}
    known = {f"{_FAMILY}.{name}": size for name, size in sizes.items() if size}
    return exchange.reply(
        {
            "modelfile": "",
            "parameters": _parameters(model),
            "template": model.chat_template,
            "details": _DETAILS,
            "model_info": {"general.architecture": _FAMILY, "general.basename": model.name, **known},
            "capabilities": _capabilities(model),
            "modified_at": _modified(model),
        }
    )


async def api_version(exchange: Exchange) -> web.Response:
    return exchange.reply({"version": _API_VERSION, "lastword": {"version": version("lastword")}})


def _entry(model: pb.Model) -> Json:
    # Clients ask for the name as it is listed, and `latest` would send them to a canary.
    tag = model.version if model.versions and model.version != model.versions[-1] else "latest"
    files = f"{model.name} {model.stored_bytes} {model.update_time.ToNanoseconds()}"
    name, digest = f"{model.name}:{tag}", hashlib.sha256(files.encode()).hexdigest()
    return {"name": name, "model": name, "digest": digest, "details": _DETAILS}


def _keep_alive(model: pb.Model) -> Json:
    stays = model.time_until_unload.ToTimedelta()
    return {
        "size": model.weight_bytes,
        "size_vram": model.weight_bytes if model.provider.startswith("CUDA") else 0,
        "context_length": model.context_length,
        "expires_at": timestamp(datetime.now(UTC) + stays if model.HasField("time_until_unload") else _NEVER),
    }


def _modified(model: pb.Model) -> str:
    return timestamp(model.update_time.ToDatetime(UTC))


def _parameters(model: pb.Model) -> str:
    if not model.HasField("sampling_defaults"):
        return ""
    defaults = model.sampling_defaults
    values = {
        "num_ctx": model.context_length,
        "num_predict": model.default_max_tokens,
        **{name: getattr(defaults, name) for name in ("temperature", "top_k", "top_p", "min_p")},
        "repeat_penalty": defaults.repetition_penalty,
    }
    return "\n".join(f"{name} {value}" for name, value in values.items())


def _capabilities(model: pb.Model) -> list[str]:
    tasks = tasks_of(model)
    able = {
        "completion": "generate" in tasks,
        "tools": bool(model.chat_template),
        "vision": model.sees_images,
        "thinking": "enable_thinking" in model.chat_template,
        "insert": model.fills_in_middle,
        "embedding": "embed" in tasks,
    }
    return [name for name, is_able in able.items() if is_able]
