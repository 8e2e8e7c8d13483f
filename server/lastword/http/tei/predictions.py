"""/predict, in TEI's form or, with `parameters`, in that of Hugging Face's pipelines."""

from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import web

from lastword.http import unsupported
from lastword.http.body import Json, LongList
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.v1 import inference_pb2 as pb

_BULK_TOKENS = 1024


@dataclass(frozen=True)
class Predictions:
    proto: pb.ClassifyRequest
    is_batch: bool
    is_pipeline: bool

    async def reply(self, exchange: Exchange) -> web.Response:
        self.proto.request_id = exchange.request_id
        found = await exchange.services.inference.classify(self.proto, exchange.headers)
        exchange.note_usage(found.usage)
        is_large = found.usage.prompt_token_count > _BULK_TOKENS
        return await exchange.build_reply(lambda: _write(self, found), is_large=is_large)


def read_predictions(fields: Fields) -> Predictions:
    unsupported.refuse(fields, unsupported.CLASSIFY)
    inputs, parameters = fields.need("inputs", becomes="texts"), fields.take("parameters")
    proto = pb.ClassifyRequest(
        model=fields.text("model"), truncate=fields.flag("truncate"), raw_scores=fields.flag("raw_scores")
    )
    if parameters:
        _read_parameters(parameters.fields(), proto)
    # To TEI a list of strings is a pair, and to a pipeline it is a batch.
    is_batch = isinstance(inputs.raw, list) and bool(parameters or not all(map(_is_text, inputs.raw)))
    pairs = [_read_pair(item) for item in (inputs.items() if is_batch else [inputs])]
    proto.texts.extend(first for first, _ in pairs)
    if any(second for _, second in pairs):
        proto.text_pairs.extend(second for _, second in pairs)
    return Predictions(proto, is_batch, parameters is not None)


def _is_text(raw: object) -> bool:
    return isinstance(raw, str)


def _read_pair(given: Value) -> tuple[str, str]:
    texts = [item.text() for item in given.one_or_more()]
    if len(texts) not in (1, 2):
        given.refuse('must be a text or a pair of them: a batch is written [["one"], ["two"], ["three"]]')
    return texts[0], "".join(texts[1:])


def _read_parameters(parameters: Fields, proto: pb.ClassifyRequest) -> None:
    unsupported.refuse(parameters, unsupported.PIPELINE)
    if top_k := parameters.take("top_k", becomes="top_n"):
        proto.top_n = top_k.integer()
    if function := parameters.take("function_to_apply"):
        if function.text() != "none":
            function.refuse('must be "none", for logits, or unset, for the activation that the model has')
        proto.raw_scores = True
    proto.truncate |= parameters.flag("truncation")


def _write(job: Predictions, found: pb.ClassifyResponse) -> object:
    """A pipeline gives even one text's labels as a batch, but not its spans."""
    pairs = zip(job.proto.texts, found.results, strict=True)
    results = ([*map(_label, result.labels), *_entities(text, result)] for text, result in pairs)
    if job.is_batch or (job.is_pipeline and found.results[0].labels):
        return LongList(lambda: results)
    return next(results)


def _label(label: pb.Label) -> Json:
    return {"label": label.label, "score": label.score}


def _entities(text: str, result: pb.Classification) -> Iterator[Json]:
    """A pipeline's offsets count characters."""
    data, byte, start = text.encode(), 0, 0
    for span in result.spans:
        start += len(data[byte : span.start].decode())
        word, byte = data[span.start : span.end].decode(), span.start
        place = {"start": start, "end": start + len(word)}
        yield {"entity_group": span.label, "score": span.score, "word": word} | place
