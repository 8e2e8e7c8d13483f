"""/v1/completions"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from aiohttp import web

from lastword.core.errors import invalid
from lastword.http.answer import Answer, spelling
from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job, Writer, generate
from lastword.http.offsets import Offsets
from lastword.http.openai.choices import ChoicesWriter, read_common
from lastword.http.prompts import own_tokens, read_prompts
from lastword.http.settings import check_logprobs, read_copies
from lastword.v1 import inference_pb2 as pb


async def complete(exchange: Exchange) -> web.StreamResponse:
    job, writer, adds_special = await exchange.read(_read)
    if not (adds_special or job.proto.suffix):
        for prompt in job.prompts:
            await _tokenize_plainly(prompt, job.proto.model, exchange)
    return await generate(exchange, job, writer)


def _read(fields: Fields) -> tuple[Job, Writer, bool]:
    proto = read_common(fields)
    if suffix := fields.text("suffix"):
        proto.suffix = suffix
    if (count := fields.take("logprobs", "n_probs", becomes="logprobs")) and count.raw is not False:
        proto.logprobs = count.integer()
    check_logprobs(fields, proto)
    if proto.HasField("max_input_tokens"):
        proto.keep_tokens = 0
    job = Job(proto, streams=fields.flag("stream"), copies=read_copies(fields), prompts=read_prompts(fields))
    if any(prompt.parts for prompt in job.prompts):
        fields.forbid("add_special_tokens", "send the prompt as text or as ids, not both", (True,))
    return job, _TextWriter(job, fields), fields.flag("add_special_tokens", default=True)


async def _tokenize_plainly(prompt: pb.GenerateRequest, model: str, exchange: Exchange) -> None:
    if prompt.prompt:
        proto = pb.TokenizeRequest(model=model, request_id=exchange.request_id, text=prompt.prompt)
        found = await exchange.services.inference.tokenize(proto, exchange.headers)
        prompt.CopyFrom(pb.GenerateRequest(prompt_token_ids=[token_id for token_id, _ in own_tokens(found)]))


class _TextWriter(ChoicesWriter):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, job: Job, fields: Fields) -> None:
        super().__init__(job, fields)
        echoes = fields.flag("echo")
        if echoes and (self.wants_logprobs or not all(prompt.prompt for prompt in job.prompts)):
            raise invalid("echo", "works only for a prompt of text, and without logprobs")
        self._echoes = [prompt.prompt if echoes else "" for prompt in job.prompts]
        self._offsets = defaultdict[int, Offsets](Offsets)

    def whole_content(self, answer: Answer) -> Json:
        return {"text": self._echo(answer) + answer.done.text} | self._logprobs(answer, answer.deltas)

    def begin(self, answer: Answer) -> Iterator[bytes]:
        if echo := self._echo(answer):
            yield self.chunk(answer, {"text": echo})

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        if delta.text or delta.logprobs:
            yield self.chunk(answer, {"text": delta.text} | self._logprobs(answer, [delta]))

    def end(self, answer: Answer) -> Iterator[bytes]:
        yield self.chunk(answer, {"text": ""}, is_last=True)

    def _echo(self, answer: Answer) -> str:
        return self._echoes[answer.index // self._job.copies]

    def _logprobs(self, answer: Answer, deltas: Sequence[pb.Delta]) -> Json:
        if not self.wants_logprobs:
            return {}
        records = [record for delta in deltas for record in delta.logprobs]
        columns = {
            "tokens": [spelling(record) for record in records],
            "token_logprobs": [record.logprob for record in records],
            "top_logprobs": [_alternatives(record) for record in records],
            "text_offset": [self._offsets[answer.index].add(record.token_bytes) for record in records],
        }
        return {"logprobs": columns}


def _alternatives(record: pb.TokenLogprob) -> dict[str, float]:
    """With the drawn token. Parts of characters are all spelt alike, so it or else the likeliest stands."""
    alternatives: dict[str, float] = {}
    for other in record.top:
        if other.token_id != record.token_id:  # which has no text if it is hidden
            alternatives.setdefault(spelling(other), other.logprob)
    return alternatives | {spelling(record): record.logprob}
