"""/v1/completions"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from aiohttp import web

from lastword.core import limits
from lastword.http.answer import Answer, spelling
from lastword.http.body import Json, LongList
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields
from lastword.http.generation import Job, generate
from lastword.http.openai.choices import ChoicesWriter, read_common
from lastword.http.openai.echo import ChoiceText, SpeltEcho, Stretch, VerbatimEcho
from lastword.http.prompts import own_tokens, read_prompts
from lastword.http.settings import check_logprobs, read_copies
from lastword.v1 import inference_pb2 as pb


async def complete(exchange: Exchange) -> web.StreamResponse:
    job, writer, adds_special = await exchange.read(_read)
    for index, prompt in enumerate(job.prompts):
        if prompt.prompt and not job.proto.suffix and (writer.lists_prompts or not adds_special):
            proto = pb.TokenizeRequest(
                model=job.proto.model, request_id=exchange.request_id, text=prompt.prompt
            )
            found = await exchange.services.inference.tokenize(proto, exchange.headers)
            writer.byte_ranges[index] = found.offsets
            if not adds_special:
                own = own_tokens(found)
                writer.byte_ranges[index] = [byte_range for _, byte_range in own]
                prompt.CopyFrom(pb.GenerateRequest(prompt_token_ids=[token_id for token_id, _ in own]))
    return await generate(exchange, job, writer)


def _read(fields: Fields) -> tuple[Job, "_TextWriter", bool]:
    proto = read_common(fields)
    if suffix := fields.text("suffix"):
        proto.suffix = suffix
    if (count := fields.take("logprobs", "n_probs", becomes="logprobs")) and count.raw is not False:
        proto.logprobs = count.integer()
    check_logprobs(fields, proto)
    if proto.HasField("max_input_tokens"):
        proto.keep_tokens = 0
    job = Job(proto, streams=fields.flag("stream"), copies=read_copies(fields), prompts=read_prompts(fields))
    job.reports_progress = fields.flag("return_progress")
    if any(prompt.parts for prompt in job.prompts):
        fields.forbid("add_special_tokens", "send the prompt as text or as ids, not both", (True,))
    writer = _TextWriter(job, fields)
    if writer.echoes:
        _ask_for_scores(job)
    return job, writer, fields.flag("add_special_tokens", default=True)


def _ask_for_scores(job: Job) -> None:
    """An echo needs them to list the prompt's tokens, to spell ids, and to do without an answer."""
    proto = job.proto
    has_no_answer = proto.HasField("max_tokens") and not proto.max_tokens
    if proto.HasField("logprobs") or has_no_answer or not all(prompt.prompt for prompt in job.prompts):
        for name in ("logprobs", "prompt_logprobs"):
            limits.check_range(name, getattr(proto, name), 0, limits.PROMPT_LOGPROBS)
        proto.prompt_logprobs = max(proto.prompt_logprobs, proto.logprobs)


class _TextWriter(ChoicesWriter):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"
    no_content: ClassVar[Json] = {"text": ""}

    def __init__(self, job: Job, fields: Fields) -> None:
        super().__init__(job, fields)
        self.echoes = fields.flag("echo")
        self.lists_prompts = self.echoes and self.wants_logprobs
        self.byte_ranges: list[Sequence[pb.ByteRange]] = [() for _ in job.prompts]
        """For each prompt of text, those of its tokens."""
        # The tokens of a prompt that is cut, or joined to a suffix, have no place in the caller's text.
        is_altered = self.lists_prompts and (job.proto.overflow or job.proto.suffix)
        self._verbatim = ["" if is_altered else prompt.prompt for prompt in job.prompts]
        self._texts: dict[int, ChoiceText] = {}

    def whole_content(self, answer: Answer) -> Json:
        text = self._new_text(answer)
        stretches = [text.begin(answer.started), *map(text.add, answer.deltas), text.end(answer.done)]
        return self._content(stretches) | self.prompt_logprobs(answer.deltas, from_start=True)

    def begin(self, answer: Answer) -> Iterator[bytes]:
        text = self._texts[answer.index] = self._new_text(answer)
        return self._chunks(answer, text.begin(answer.started), self.prompt_logprobs([], from_start=True))

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        return self._chunks(answer, self._texts[answer.index].add(delta), self.prompt_logprobs([delta]))

    def end(self, answer: Answer) -> Iterator[bytes]:
        yield from self._chunks(answer, self._texts[answer.index].end(answer.done), {})
        yield self.chunk(answer, self.no_content, is_last=True)

    def _new_text(self, answer: Answer) -> ChoiceText:
        if not self.echoes:
            return ChoiceText(None)
        index = answer.index // self._job.copies
        text = self._verbatim[index]
        return ChoiceText(VerbatimEcho(text, self.byte_ranges[index]) if text else SpeltEcho())

    def _chunks(self, answer: Answer, stretch: Stretch, scores: Json) -> Iterator[bytes]:
        if stretch.text or stretch.answer_tokens or scores or (self.lists_prompts and stretch.prompt_tokens):
            yield self.chunk(answer, self._content([stretch]) | scores)

    def _content(self, stretches: Sequence[Stretch]) -> Json:
        content: Json = {"text": "".join(stretch.text for stretch in stretches)}
        if self.wants_logprobs:
            of_prompt = [pair for stretch in stretches for pair in stretch.prompt_tokens]
            pairs = [*of_prompt, *(pair for stretch in stretches for pair in stretch.answer_tokens)]
            content["logprobs"] = {
                "tokens": [spelling(token) for token, _ in pairs],
                "token_logprobs": [getattr(token, "logprob", None) for token, _ in pairs],
                "top_logprobs": LongList(
                    lambda: (
                        self._alternatives(token, is_drawn=index >= len(of_prompt))
                        for index, (token, _) in enumerate(pairs)
                    )
                ),
                "text_offset": [start for _, start in pairs],
            }
        return content

    def _alternatives(self, token: pb.TokenLogprob | pb.UnscoredToken, *, is_drawn: bool) -> Json | None:
        """With the token itself. Parts of characters are spelt alike: a drawn one stands, or the likeliest.

        So the largest value tells whether a prompt's token was the likeliest.
        """
        if isinstance(token, pb.UnscoredToken):
            return None
        alternatives: dict[str, float] = {}
        for other in token.top[: self._job.proto.logprobs]:
            if other.token_id != token.token_id:  # which has no text if it is hidden
                alternatives.setdefault(spelling(other), other.logprob)
        alike = token.logprob if is_drawn else alternatives.get(spelling(token), token.logprob)
        return alternatives | {spelling(token): max(token.logprob, alike)}
