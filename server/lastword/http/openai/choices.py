"""What chat and text completions share: most of a request, and the envelope around the choices."""

import itertools
import secrets
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from lastword.core.errors import Refusal
from lastword.http.answer import Answer, spelling
from lastword.http.body import Json, LongList, server_sent
from lastword.http.constraints import read_constraint
from lastword.http.fields import Fields
from lastword.http.generation import Job, Writer
from lastword.http.openai.errors import error_body
from lastword.http.settings import read_input_limit, read_settings
from lastword.v1 import inference_pb2 as pb


def read_common(fields: Fields) -> pb.GenerateRequest:
    truncates, limit = read_input_limit(fields)
    proto = pb.GenerateRequest(
        model=fields.text("model"),
        overflow=pb.OVERFLOW_TRUNCATE if truncates else pb.OVERFLOW_UNSPECIFIED,
        max_input_tokens=limit,
    )
    if count := fields.take("prompt_logprobs"):
        proto.prompt_logprobs = count.integer()
    read_settings(fields, proto)
    read_constraint(fields, proto, fields.take("response_format"))
    return proto


class ChoicesWriter(Writer):
    id_prefix: str
    whole_object: str
    chunk_object: str
    no_content: ClassVar[Json]

    def __init__(self, job: Job, fields: Fields) -> None:
        self._job = job
        self._prompt_alternatives = (
            job.proto.prompt_logprobs if job.proto.HasField("prompt_logprobs") else None
        )
        self._streams_usage = fields.inner("stream_options").flag("include_usage")
        self._identity = {"id": f"{self.id_prefix}-{secrets.token_hex(12)}", "created": int(time.time())}

    def whole(self, answers: Sequence[Answer]) -> Json:
        choices = (self.choice(answer, self.whole_content(answer), is_last=True) for answer in answers)
        return self._envelope(self.whole_object, answers[0], LongList(lambda: choices, 1)) | self._totals(
            answers
        )

    def progress(self, answer: Answer, report: Json) -> Iterator[bytes]:
        yield self.chunk(answer, self.no_content, beside=report)

    def close(self, answers: Sequence[Answer]) -> Iterator[bytes]:
        if self._streams_usage:
            envelope = self._envelope(self.chunk_object, answers[0], [])
            yield server_sent(envelope | self._totals(answers))
        yield b"data: [DONE]\n\n"

    def fail(self, refusal: Refusal) -> Iterable[bytes]:
        return [server_sent(error_body(refusal))]

    @abstractmethod
    def whole_content(self, answer: Answer) -> Json: ...

    def chunk(
        self, answer: Answer, content: Json, *, beside: Json | None = None, is_last: bool = False
    ) -> bytes:
        envelope = self._envelope(self.chunk_object, answer, [self.choice(answer, content, is_last=is_last)])
        if is_last:
            envelope["timings"] = answer.timings
        return server_sent(envelope | (beside or {}) | ({"usage": None} if self._streams_usage else {}))

    def choice(self, answer: Answer, content: Json, *, is_last: bool) -> Json:
        choice = {"index": answer.index, "logprobs": None, **content, "finish_reason": None}
        if is_last:
            choice |= {"finish_reason": _finish_reason(answer), "lastword": answer.ending}
        return choice

    @property
    def wants_logprobs(self) -> bool:
        return self._job.proto.HasField("logprobs")

    def prompt_logprobs(self, deltas: Iterable[pb.Delta], *, from_start: bool = False) -> Json:
        """vLLM's field, in which the prompt's first token has null."""
        if (count := self._prompt_alternatives) is None:
            return {}
        first = [None] if from_start else []
        records = [record for delta in deltas for record in delta.prompt_logprobs]
        entries = LongList(lambda: itertools.chain(first, (_ranked(record, count) for record in records)))
        return {"prompt_logprobs": entries} if first or records else {}

    def _envelope(self, kind: str, answer: Answer, choices: list[Json] | LongList) -> Json:
        source = {"model": answer.started.model, "system_fingerprint": answer.started.fingerprint}
        return {**self._identity, "object": kind, **source, "choices": choices}

    def _totals(self, answers: Sequence[Answer]) -> Json:
        return {"usage": self._usage(answers), "timings": answers[0].timings}

    def _usage(self, answers: Sequence[Answer]) -> Json:
        """A prompt counts once, however many choices answer it."""
        prompts = [answer.done.usage for answer in answers[:: self._job.copies]]
        prompt_tokens = sum(usage.prompt_token_count for usage in prompts)
        completion_tokens = sum(answer.token_count for answer in answers)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(usage.cached_token_count for usage in prompts)},
        }


def _ranked(record: pb.TokenLogprob, alternatives: int) -> Json:
    """The prompt's own token comes first."""
    tokens: list[tuple[int, pb.TokenLogprob | pb.TopLogprob]] = [(record.rank, record)]
    tokens += enumerate(record.top[:alternatives], 1)
    return {
        str(token.token_id): {"logprob": token.logprob, "rank": rank, "decoded_token": spelling(token)}
        for rank, token in tokens
    }


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.ran_out else "tool_calls" if answer.done.tool_calls else "stop"
