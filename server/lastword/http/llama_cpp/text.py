"""/embedding, /tokenize, /detokenize and /apply-template"""

from aiohttp import web

from lastword.http.body import Json, LongList
from lastword.http.counting import prompt_ids
from lastword.http.embedding import Embedded, embed, read_embed
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job
from lastword.http.openai.chat import read_chat
from lastword.http.prompts import MEDIA_MARKER, own_tokens
from lastword.v1 import inference_pb2 as pb

_BULK_TOKENS = 1024


async def embedding(exchange: Exchange) -> web.Response:
    return await embed(exchange, await exchange.read(_read_embed), _write_vectors)


async def tokenize(exchange: Exchange) -> web.Response:
    proto, adds_special, with_pieces = await exchange.read(_read_tokenize)
    proto.request_id = exchange.request_id
    found = await exchange.services.inference.tokenize(proto, exchange.headers)

    def write() -> Json:
        data = proto.text.encode()
        tokens = (
            {"id": token_id, "piece": _piece(data[span.start : span.end])} if with_pieces else token_id
            for token_id, span in (
                zip(found.token_ids, found.offsets, strict=True) if adds_special else own_tokens(found)
            )
        )
        return {"tokens": LongList(lambda: tokens)}

    return await exchange.build_reply(write, is_large=len(found.token_ids) > _BULK_TOKENS)


async def detokenize(exchange: Exchange) -> web.Response:
    proto = await exchange.read(_read_detokenize)
    proto.request_id = exchange.request_id
    text = (await exchange.services.inference.detokenize(proto, exchange.headers)).text
    return await exchange.build_reply(lambda: {"content": text}, is_large=len(proto.token_ids) > _BULK_TOKENS)


async def apply_template(exchange: Exchange) -> web.Response:
    """The prompt is meant for /completion, so it lacks the BOS that the tokenizer will add there."""
    job = await exchange.read(_read_with_markers)
    inference, model, request_id = exchange.services.inference, job.proto.model, exchange.request_id
    token_ids = await prompt_ids(exchange, job.proto)
    added = await inference.tokenize(pb.TokenizeRequest(model=model, request_id=request_id), exchange.headers)
    own = token_ids[1:] if token_ids[:1] == added.token_ids[:1] else token_ids
    proto = pb.DetokenizeRequest(model=model, request_id=request_id, token_ids=own)
    return exchange.reply({"prompt": (await inference.detokenize(proto, exchange.headers)).text})


def _read_with_markers(fields: Fields) -> Job:
    job, _ = read_chat(fields, continues=True)
    for part in (part for message in job.proto.messages for part in message.parts):
        if part.HasField("image"):
            part.text = MEDIA_MARKER
    return job


def _read_embed(fields: Fields) -> pb.EmbedRequest:
    fields.forbid("encoding_format", "use /v1/embeddings", ("float",))
    return read_embed(fields, "content", "input")


def _write_vectors(embedded: Embedded) -> LongList:
    """Each is a list of one, since llama.cpp can also give a vector for every token."""
    return embedded.rows(lambda row: {"index": row.index, "embedding": [row.values]})


def _read_tokenize(fields: Fields) -> tuple[pb.TokenizeRequest, bool, bool]:
    if (parses := fields.take("parse_special")) and not parses.flag():
        parses.refuse("must be true: text that spells a control token is always read as one")
    proto = pb.TokenizeRequest(model=fields.text("model"), text=fields.need("content", becomes="text").text())
    return proto, fields.flag("add_special"), fields.flag("with_pieces")


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


def _read_detokenize(fields: Fields) -> pb.DetokenizeRequest:
    token_ids = fields.need("tokens", becomes="token_ids").integers()
    return pb.DetokenizeRequest(model=fields.text("model"), token_ids=token_ids)
