"""/completion and /infill"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from aiohttp import web

from lastword.core.errors import Refusal
from lastword.core.limits import check_count
from lastword.http import unsupported
from lastword.http.answer import Answer, logprobs
from lastword.http.body import Json, server_sent
from lastword.http.constraints import read_constraint
from lastword.http.exchange import Exchange
from lastword.http.fields import OFF, Fields
from lastword.http.generation import Job, Writer, generate
from lastword.http.llama_cpp.errors import error_body
from lastword.http.llama_cpp.parameters import sampling_parameters
from lastword.http.offsets import TokenSplitter
from lastword.http.prompts import read_prompts
from lastword.http.settings import check_logprobs, read_copies, read_settings
from lastword.v1 import inference_pb2 as pb

_RANDOM_SEED = 2**32 - 1  # its -1, as /props shows it
_PATHS = 64


async def complete(exchange: Exchange) -> web.StreamResponse:
    return await generate(exchange, *await exchange.read(lambda fields: _read(fields, read_prompts(fields))))


async def infill(exchange: Exchange) -> web.StreamResponse:
    return await generate(exchange, *await exchange.read(_read_infill))


def _read_infill(fields: Fields) -> tuple[Job, Writer]:
    unsupported.refuse(fields, unsupported.INFILL)
    # `prompt` is the start of the middle, which comes to the same as the end of the prefix.
    prefix = fields.need("input_prefix", becomes="prompt").text() + fields.text("prompt")
    suffix = fields.need("input_suffix", becomes="suffix").text()
    return _read(fields, [pb.GenerateRequest(prompt=prefix, suffix=suffix)])


def _read(fields: Fields, prompts: list[pb.GenerateRequest]) -> tuple[Job, Writer]:
    fields.forbid("echo", "the reply has the prompt in a field of its own")
    proto = pb.GenerateRequest(model=fields.text("model"))
    read_settings(fields, proto)
    proto.suppress_eos = proto.ignore_eos  # which is what llama.cpp means by it
    read_constraint(fields, proto, fields.take("response_format"))
    if proto.sampling.seed == _RANDOM_SEED:
        proto.sampling.ClearField("seed")
    if proto.HasField("max_tokens") and proto.max_tokens == 0:
        proto.max_tokens = 1  # for filling the cache, and llama.cpp gives one token too
    if proto.sampling.temperature < 0:
        proto.sampling.temperature = 0
    if (count := fields.take("n_probs", "logprobs", becomes="logprobs")) and count.raw not in OFF:
        proto.logprobs = count.integer()
    check_logprobs(fields, proto)
    job = Job(proto, streams=fields.flag("stream"), copies=read_copies(fields), prompts=prompts)
    job.reports_progress = fields.flag("return_progress")
    paths = [item.text() for item in fields.items("response_fields")]
    check_count("response_fields", paths, _PATHS)
    return job, _CompletionWriter(job, paths, returns_tokens=fields.flag("return_tokens"))


class _CompletionWriter(Writer):
    def __init__(self, job: Job, paths: Sequence[str], *, returns_tokens: bool) -> None:
        self._job = job
        self._paths = paths
        self._returns_tokens = returns_tokens
        self._splitters = defaultdict[int, TokenSplitter](TokenSplitter)

    def whole(self, answers: Sequence[Answer]) -> Json | list[Json]:
        results = [
            self._result(answer)
            | {"content": answer.done.text, "tokens": answer.done.token_ids if self._returns_tokens else []}
            | self._probabilities(answer.deltas)
            for answer in answers
        ]
        if self._paths:
            results = [_picked(result, [*self._paths, "lastword"]) for result in results]
        return results if len(results) > 1 else results[0]

    def progress(self, answer: Answer, report: Json) -> Iterator[bytes]:
        yield self._piece(answer, 0, pb.Delta(), report)

    def add(self, answer: Answer, delta: pb.Delta) -> Iterator[bytes]:
        count = answer.token_count - len(delta.token_ids)
        for part in self._splitters[answer.index].split(delta):
            count += len(part.token_ids)
            yield self._piece(answer, count, part, self._probabilities([part]) if part.logprobs else {})

    def end(self, answer: Answer) -> Iterator[bytes]:
        yield server_sent(self._result(answer) | {"content": "", "tokens": []})

    def fail(self, refusal: Refusal) -> Iterator[bytes]:
        yield server_sent(error_body(refusal))

    def _piece(self, answer: Answer, count: int, part: pb.Delta, beside: Json) -> bytes:
        place = {"index": answer.index, "stop": False, "id_slot": -1, "tokens_predicted": count}
        return server_sent(place | {"content": part.text, "tokens": part.token_ids} | beside)

    def _probabilities(self, deltas: Iterable[pb.Delta]) -> Json:
        return {"completion_probabilities": logprobs(deltas)} if self._job.proto.HasField("logprobs") else {}

    def _result(self, answer: Answer) -> Json:
        done, usage = answer.done, answer.done.usage
        stop_type = "limit" if answer.ran_out else "word" if done.HasField("stop_string") else "eos"
        return {
            "index": answer.index,
            "id_slot": -1,
            "model": done.model,
            "prompt": self._job.prompts[answer.index // self._job.copies].prompt,
            "stop": True,
            "stop_type": stop_type,
            "stopping_word": done.stop_string,
            # Older clients look for these.
            **{f"stopped_{kind}": kind == stop_type for kind in ("eos", "word", "limit")},
            "truncated": done.stop_reason == pb.STOP_REASON_CONTEXT_FULL or usage.truncated_token_count > 0,
            "has_new_line": "\n" in done.text,
            "tokens_predicted": usage.completion_token_count,
            "tokens_evaluated": usage.prompt_token_count,
            "tokens_cached": usage.cached_token_count,
            "generation_settings": self._settings(answer),
            "timings": answer.timings,
            "lastword": answer.ending,
        }

    def _settings(self, answer: Answer) -> Json:
        proto = self._job.proto
        return sampling_parameters(proto.sampling) | {
            "seed": answer.done.seed,
            "n_predict": proto.max_tokens or -1,
            "stop": proto.stop,
            "ignore_eos": proto.ignore_eos,
            "n_probs": proto.logprobs,
            "grammar": proto.grammar,
            "stream": self._job.streams,
        }


def _picked(result: Json, paths: Sequence[str]) -> Json:
    """A path such as `timings/prompt_n` is itself the key, which is where llama.vim looks."""
    inner = {
        f"{outer}/{name}": value
        for outer in ("timings", "generation_settings")
        for name, value in result[outer].items()
    }
    return {path: value for path, value in (result | inner).items() if path in paths}
