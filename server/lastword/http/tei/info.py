"""/health, and /info and /tokenize, from which a client learns how to cut its texts."""

from importlib.metadata import version

from aiohttp import web

from lastword.core import limits
from lastword.http.body import Json, LongList
from lastword.http.embedding import read_texts
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.listing import check_ready, check_server_ready, tasks_of
from lastword.http.tei.jobs import addressed_model, addressed_name
from lastword.v1 import inference_pb2 as pb
from lastword.v1 import models_pb2

_BATCH = 1024
_BATCH_BYTES = 2 << 20  # since all their tokens are kept for one reply
"""The texts that a client is told to send at once. Each that it tokenizes is a call of its own."""


async def describe(exchange: Exchange) -> web.Response:
    check_ready(model := await addressed_model(exchange))
    return exchange.reply(
        {
            "model_id": model.name,
            "served_model_name": model.name,
            "model_sha": model.fingerprint,
            "model_dtype": "float32",
            "model_type": _model_type(model),
            "max_concurrent_requests": model.max_batch_size,
            "max_input_length": model.context_length,
            "max_batch_tokens": model.context_length * _BATCH,
            "max_client_batch_size": _BATCH,
            "auto_truncate": False,
            "tokenization_workers": 1,
            "version": version("lastword"),
        }
    )


def _model_type(model: models_pb2.Model) -> Json:
    tasks, labels = tasks_of(model), model.labels or ["LABEL_0"]
    if "rerank" not in tasks and "classify" not in tasks:
        pooling = "last_token" if model.pooling == "last" else model.pooling
        return {"embedding": {"pooling": pooling}}
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: at for at, label in enumerate(labels)}}
    return {"reranker" if "rerank" in tasks else "classifier": names}


async def health(exchange: Exchange) -> web.Response:
    check_server_ready(exchange)
    return exchange.reply({"status": "ok"})


async def tokenize(exchange: Exchange) -> web.Response:
    texts, adds_special = await exchange.read(_read_tokenize)
    found = []
    for text in texts:
        proto = pb.TokenizeRequest(model=addressed_name(exchange), request_id=exchange.request_id, text=text)
        found.append(await exchange.services.inference.tokenize(proto, exchange.headers))

    def tokens(text: str, tokenized: pb.TokenizeResponse) -> LongList:
        data, spans = text.encode(), zip(tokenized.token_ids, tokenized.offsets, strict=True)
        return LongList(
            lambda: (
                _token(each, span, data) for each, span in spans if adds_special or span.start < span.end
            )
        )

    return await exchange.build_reply(lambda: list(map(tokens, texts, found)), is_large=True)


def _read_tokenize(fields: Fields) -> tuple[list[str], bool]:
    fields.forbid("prompt_name", "write the prompt into the text")
    texts = read_texts(fields.need("inputs", becomes="text"))
    limits.check_count("inputs", texts, _BATCH)
    if len(texts) > 1:
        limits.check_bytes("inputs", sum(len(text.encode()) for text in texts), _BATCH_BYTES)
    return texts, fields.flag("add_special_tokens", default=True)


def _token(token_id: int, span: pb.ByteRange, data: bytes) -> Json:
    is_added = span.start == span.end
    place = {"start": None, "stop": None} if is_added else {"start": span.start, "stop": span.end}
    text = data[span.start : span.end].decode(errors="replace")
    return {"id": token_id, "text": text, "special": is_added} | place
