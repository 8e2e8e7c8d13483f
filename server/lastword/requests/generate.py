"""Turns what a caller asked into a Request, or refuses it. Nothing after this checks again."""

import dataclasses
import functools
import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, invalid
from lastword.core.limits import check_count, check_range, check_short_text
from lastword.core.requests import Request, Sampling
from lastword.requests.checks import check_token_id, check_token_ids
from lastword.requests.constraints import constrain
from lastword.requests.model import Generator
from lastword.requests.pictures import decoded
from lastword.requests.prompts import read_prompt
from lastword.requests.tools import read_tools
from lastword.system.stopping import may_stop
from lastword.text.calls.thought_limit import ThoughtLimit
from lastword.v1 import inference_pb2 as pb

_SAMPLING_RANGES = {
    "temperature": (0, math.inf),
    "top_k": (0, math.inf),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "typical_p": (0, 1),
    "repetition_penalty": (0, math.inf),
    "repetition_window": (0, math.inf),
    "presence_penalty": (-math.inf, math.inf),
    "frequency_penalty": (-math.inf, math.inf),
}
_SEEDS = 2**53  # JSON readers keep integers exact up to here
_STRONGEST_BIAS = 1e30


def validate(
    proto: pb.GenerateRequest,
    model: Generator,
    key_digest: bytes,
    hold_pixels: Callable[[bytes, int], None] = lambda key, size: None,
) -> Request:
    """`hold_pixels` gets the key and the bytes that its images will take, before any is decoded."""
    check_short_text("cache_salt", proto.cache_salt)
    max_tokens, room = _answer_lengths(proto, model)
    is_scored = proto.HasField("prompt_logprobs")
    check_range("max_tokens", max_tokens, 0 if is_scored else 1, limits.MAX_TOKENS)
    check_range("min_tokens", proto.min_tokens, 0)
    if proto.min_tokens > max_tokens:
        raise invalid("min_tokens", f"must not be above max_tokens, which is {max_tokens:,}")
    check_range("logprobs", proto.logprobs, 0, limits.LOGPROBS)
    check_range("prompt_logprobs", proto.prompt_logprobs, 0, limits.PROMPT_LOGPROBS)
    check_range("max_reasoning_tokens", proto.max_reasoning_tokens, 0)
    if proto.HasField("max_reasoning_tokens") and not proto.messages:
        raise invalid("max_reasoning_tokens", "needs messages")
    _check_stops(proto, model)
    sampling, seconds, tools = (
        _sampling(proto.sampling, model),
        time_limit(proto),
        read_tools(proto.tools, model),
    )

    # These three come last, as they cost the most.
    prompt = read_prompt(proto, tools, room, model, key_digest)
    rules = constrain(proto, tools, prompt.token_ids, model)
    if is_scored and prompt.pictures:
        raise invalid("prompt_logprobs", "cannot be used with images, whose tokens have no likelihood")
    scope = f"{key_digest.hex()} {proto.cache_salt}"
    images = decoded(prompt.pictures, scope, functools.partial(hold_pixels, key_digest))
    default_stop = () if rules.constraint else model.default_stop  # it would cut a match or a call
    stops = tuple(proto.stop) or default_stop
    request = Request(
        max_tokens=max_tokens,
        min_tokens=proto.min_tokens or min(model.default_min_tokens, max_tokens),
        eos_ids=frozenset() if proto.ignore_eos or proto.suppress_eos else _eos_ids(proto, model),
        stop_token_ids=frozenset(proto.stop_token_ids),
        stop_strings=stops,
        suppressed_ids=_suppressed_ids(proto, rules.thought_tag, model),
        suppressed_first_ids=model.suppressed_first_ids,
        # A grammar lets through only the control tokens that it needs.
        hidden_ids=_hidden_ids([*stops, *rules.sought_tags], model)
        if proto.skip_special_tokens and not rules.constraint
        else frozenset(),
        sampling=sampling,
        logprobs=proto.logprobs if proto.HasField("logprobs") else None,
        prompt_logprobs=proto.prompt_logprobs if is_scored else None,
        priority=proto.priority,
        cache_scope=(key_digest, proto.cache_salt),
        time_limit=seconds,
        prompt=prompt.token_ids,
        images=images,
        truncated_count=prompt.truncated_count,
        dropped_message_count=prompt.dropped_message_count,
        stable_tokens=prompt.stable_tokens,
        follows_tool_result=bool(proto.messages) and proto.messages[-1].role == "tool",
        shift_after=prompt.shift_after if max_tokens else None,
        constraint=rules.constraint,
        splitter=rules.splitter,
        thoughts=rules.thoughts,
    )
    if proto.HasField("max_reasoning_tokens") and rules.thoughts.marks:
        return _with_thought_limit(request, proto.max_reasoning_tokens, rules.closings, model)
    return request


def _answer_lengths(proto: pb.GenerateRequest, model: Generator) -> tuple[int, int]:
    """The most tokens in the answer, and how many a long prompt is cut to make room for."""
    if proto.HasField("max_tokens"):
        return proto.max_tokens, proto.max_tokens
    longer = model.default_max_tokens_with_tools if proto.tools else None
    return longer or model.default_max_tokens, model.default_max_tokens


def _with_thought_limit(request: Request, limit: int, closings: Sequence[str], model: Generator) -> Request:
    thoughts, spelling = request.thoughts._replace(limit=limit), request.spelling(model.tokenizer.token_bytes)
    constraint = ThoughtLimit(thoughts, closings, request.constraint, model.read_vocabulary(), spelling)
    return dataclasses.replace(request, thoughts=thoughts, constraint=constraint)


def another_choice(proto: pb.GenerateRequest, request: Request, index: int) -> Request:
    """The same request with the seed that is `index` after its own, or if it gave none with any."""
    if not index:
        return request
    seed = (_seed(proto.sampling) + index) % (2**64 if proto.sampling.HasField("seed") else _SEEDS)
    return dataclasses.replace(request, sampling=dataclasses.replace(request.sampling, seed=seed))


def out_of_time(proto: pb.GenerateRequest) -> Request:
    """All that the empty answer needs of a request that there was no time to validate."""
    return Request(prompt=(), max_tokens=0, sampling=Sampling(seed=_seed(proto.sampling)))


def check_sampling_value(name: str, value: float, *, field: str) -> None:
    check_range(field, value, *_SAMPLING_RANGES[name])
    if name == "repetition_penalty" and value == 0:
        raise invalid(field, "must be above 0; 1 means no penalty")


def _eos_ids(proto: pb.GenerateRequest, model: Generator) -> frozenset[int]:
    if proto.HasField("suffix") and model.infill:
        return model.eos_ids | model.infill.end_ids
    tags = model.tool_prompts.format.end_tags if proto.messages and model.tool_prompts else ()
    return model.eos_ids | {each for each in map(model.tokenizer.token_id, tags) if each in model.control_ids}


def _suppressed_ids(proto: pb.GenerateRequest, thought_tag: str, model: Generator) -> frozenset[int]:
    suppressed = model.suppressed_ids
    if proto.suppress_eos:
        suppressed |= _eos_ids(proto, model)
    if proto.reasoning_effort == "none" and thought_tag:
        suppressed |= _thought_ids(thought_tag, model)
    return suppressed


def _thought_ids(tag: str, model: Generator) -> set[int]:
    """What keeps a model from thinking, where its template has left that open."""
    if (opening := model.tokenizer.token_id(tag)) is not None and opening < model.vocabulary:
        return {opening}
    if model.chat_template and "thinking" in model.chat_template.source:
        return set()  # it has a switch, which is off
    message = f"reasoning_effort cannot be none, since nothing keeps {model.name} from thinking"
    raise Refusal(Reason.UNSUPPORTED_BY_MODEL, message, field="reasoning_effort")


def _hidden_ids(sought: Sequence[str], model: Generator) -> frozenset[int]:
    """Stops and tags are looked for in the text, so the control tokens that they spell stay in it."""
    return model.control_ids.difference(model.tokenizer.encode("\n".join(sought), add_special_tokens=False))


def _check_stops(proto: pb.GenerateRequest, model: Generator) -> None:
    check_count("stop", proto.stop, limits.STOP_STRINGS)
    for index, stop in enumerate(proto.stop):
        check_short_text(f"stop[{index}]", stop)
        if not stop:
            raise invalid(f"stop[{index}]", "is empty, and would end every answer before it began")
    check_count("stop_token_ids", proto.stop_token_ids, limits.STOP_TOKEN_IDS)
    check_token_ids("stop_token_ids", proto.stop_token_ids, model.vocabulary)
    if proto.min_tokens and len(model.eos_ids.union(proto.stop_token_ids)) == model.vocabulary:
        raise invalid("stop_token_ids", "leave no token with which to reach min_tokens")


def time_limit(proto: pb.GenerateRequest) -> float | None:
    if not proto.HasField("time_limit"):
        return None
    seconds = proto.time_limit.seconds + proto.time_limit.nanos / 1e9
    if seconds <= 0:
        raise invalid("time_limit", "must be above 0; leave it unset for no limit")
    return seconds


def _sampling(proto: pb.Sampling, model: Generator) -> Sampling:
    given = {field.name: value for field, value in proto.ListFields() if field.name in _SAMPLING_RANGES}
    for name, value in given.items():
        check_sampling_value(name, value, field=f"sampling.{name}")
    return dataclasses.replace(
        model.default_sampling,
        seed=_seed(proto),
        logit_bias=_logit_bias(proto.logit_bias, model),
        **given,
    )


def _seed(proto: pb.Sampling) -> int:
    return proto.seed if proto.HasField("seed") else secrets.randbelow(_SEEDS)


def _logit_bias(entries: Sequence[pb.LogitBias], model: Generator) -> tuple[tuple[int, float], ...]:
    """Entries that name the same token add up."""
    check_count("sampling.logit_bias", entries, limits.LOGIT_BIASES)
    totals: defaultdict[int, float] = defaultdict(float)
    for index, entry in enumerate(entries):
        may_stop()
        field = f"sampling.logit_bias[{index}]"
        check_range(f"{field}.bias", entry.bias)
        for token_id in _biased_ids(field, entry, model):
            check_token_id(field, token_id, model.vocabulary)
            totals[token_id] += max(-_STRONGEST_BIAS, min(entry.bias, _STRONGEST_BIAS))
    return tuple(totals.items())


def _biased_ids(field: str, entry: pb.LogitBias, model: Generator) -> set[int]:
    if entry.HasField("token_id"):
        return {entry.token_id}
    check_short_text(f"{field}.text", entry.text)
    if token_ids := model.tokenizer.encode(entry.text, add_special_tokens=False):
        return set(token_ids)
    raise invalid(field, "needs a token_id, or text that has a token")
