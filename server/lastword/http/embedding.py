"""Embed as every dialect uses it: every vector, or an error."""

from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from lastword.http import unsupported
from lastword.http.body import LongList
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.settings import read_input_limit
from lastword.http.status import check_whole
from lastword.v1 import inference_pb2 as pb

_BULK_VECTORS = 8
_NORMS = {-1: False, 2: True}


@dataclass(frozen=True)
class Embedded:
    embeddings: list[pb.Embedding]
    done: pb.EmbedDone

    def rows(self, write: Callable[[pb.Embedding], object] = lambda row: row.values) -> LongList:
        return LongList(lambda: map(write, self.embeddings))

    @property
    def ending(self) -> dict[str, object]:
        """The `lastword` field."""
        return {
            "model_version": self.done.model_version,
            "fingerprint": self.done.fingerprint,
            "truncated": [embedding.index for embedding in self.embeddings if embedding.truncated],
        }


def read_embed(fields: Fields, *input_names: str) -> pb.EmbedRequest:
    return read_settings(fields, read_texts(fields.need(*input_names, becomes="texts")))


def read_settings(fields: Fields, texts: list[str]) -> pb.EmbedRequest:
    """OpenAI's request, with what others have added to it."""
    unsupported.refuse(fields, unsupported.EMBEDDING)
    dimensions = fields.take("dimensions", "output_dimension", becomes="dimensions")
    truncates, limit = read_input_limit(fields)
    return pb.EmbedRequest(
        model=fields.text("model"),
        texts=texts,
        dimensions=dimensions.integer() if dimensions else None,
        normalize=_read_normalize(fields),
        truncate=fields.flag("truncate") or truncates,
        max_input_tokens=limit,
        prompt_name=fields.text("prompt_name", "input_type", "task", becomes="prompt_name"),
    )


def _read_normalize(fields: Fields) -> bool | None:
    if norm := fields.take("embd_normalize"):
        if norm.integer() not in _NORMS:
            norm.refuse("must be -1 for none or 2 for Euclidean")
        return _NORMS[norm.integer()]
    return flag.flag() if (flag := fields.take("normalize", "normalized", "use_activation")) else None


def read_texts(given: Value) -> list[str]:
    texts = []
    for item in given.one_or_more():
        if isinstance(item.raw, int | list) and not isinstance(item.raw, bool):
            item.refuse(
                "must be text, since token ids may be another model's: "
                "with LangChain, set check_embedding_ctx_length=False"
            )
        texts.append(item.text())
    return texts


async def embed(
    exchange: Exchange, proto: pb.EmbedRequest, write: Callable[[Embedded], object]
) -> web.Response:
    proto.request_id = exchange.request_id
    embeddings: list[pb.Embedding] = []
    async with exchange.services.inference.embed(proto, exchange.headers, is_gathered=True) as events:
        async for event in events:
            embeddings += event.batch.embeddings
    check_whole(event.done)
    exchange.note_usage(event.done.usage)
    embedded = Embedded(embeddings, event.done)
    return await exchange.build_reply(lambda: write(embedded), is_large=len(embeddings) > _BULK_VECTORS)
