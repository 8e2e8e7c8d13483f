"""The settings of an answer. The dialects borrow each other's names, so every route takes all of them."""

import re
from collections.abc import Iterator

from lastword.core import limits
from lastword.http import unsupported
from lastword.http.fields import Fields, Value
from lastword.http.generation import CHOICES
from lastword.v1 import inference_pb2 as pb

_NUMBERS = {
    "temperature": ("temperature",),
    "top_p": ("top_p",),
    "min_p": ("min_p",),
    "typical_p": ("typical_p", "typical"),
    "repetition_penalty": ("repetition_penalty", "repeat_penalty"),
    "presence_penalty": ("presence_penalty",),
    "frequency_penalty": ("frequency_penalty",),
}
_LENGTHS = ("max_completion_tokens", "max_output_tokens", "n_predict", "num_predict", "max_tokens")
_BUDGETS = ("thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens", "reasoning_budget")
_NO_LIMIT = (-1, -2)
_SEEDS = range(-(2**63), 2**64)
_TOKEN_ID = re.compile(r"-?[0-9]{1,9}")
_BANNED = -1e30
_SAMPLER_LETTERS = {
    "top_k": "k",
    "typ_p": "y",
    "typical_p": "y",
    "top_p": "p",
    "min_p": "m",
    "temperature": "t",
}
_IDLE_SAMPLERS = {
    "penalties": "e",
    "dry": "d",
    "top_n_sigma": "s",
    "xtc": "x",
    "tfs_z": "f",
    "adaptive_p": "a",
}
"""The penalties always come first, and the rest are refused unless they are off."""


def read_settings(fields: Fields, proto: pb.GenerateRequest) -> None:
    if (length := fields.take(*_LENGTHS, becomes="max_tokens")) and length.integer() not in _NO_LIMIT:
        proto.max_tokens = min(length.integer(), limits.MAX_TOKENS)  # clients send a whole context's worth
    if (budget := fields.take(*_BUDGETS, becomes="max_reasoning_tokens")) and budget.integer() != -1:
        proto.max_reasoning_tokens = budget.integer()
    if least := fields.take("min_tokens", becomes="min_tokens"):
        proto.min_tokens = least.integer()
    if stop := fields.take("stop", "stop_sequences", becomes="stop"):
        proto.stop.extend(filter(None, (item.text() for item in stop.one_or_more())))
    if stop_ids := fields.take("stop_token_ids", becomes="stop_token_ids"):
        proto.stop_token_ids.extend(stop_ids.integers())
    proto.ignore_eos = fields.flag("ignore_eos")
    proto.skip_special_tokens = fields.flag("skip_special_tokens", default=True)
    proto.cache_salt = fields.text("cache_salt", becomes="cache_salt")
    _read_sampling(fields, proto.sampling)
    unsupported.refuse(fields, unsupported.SETTINGS)
    if order := fields.take("samplers"):
        _check_sampler_order(order)


def read_copies(fields: Fields) -> int:
    copies = given.integer(range(1, CHOICES + 1)) if (given := fields.take("n", "n_cmpl")) else 1
    fields.forbid("best_of", "ask for n answers with logprobs, and choose among them", (1, copies))
    return copies


def read_logprobs(fields: Fields, proto: pb.GenerateRequest) -> None:
    """As a chat asks for them: a flag, and a number of alternatives."""
    top = fields.take("top_logprobs", "n_probs", becomes="logprobs")
    count = top.integer() if top else 0
    if fields.flag("logprobs") or count:
        proto.logprobs = count
    check_logprobs(fields, proto)


def check_logprobs(fields: Fields, proto: pb.GenerateRequest) -> None:
    if proto.HasField("logprobs"):
        fields.forbid("post_sampling_probs", "probabilities are the model's own, before any sampler")


def read_input_limit(fields: Fields) -> tuple[bool, int | None]:
    """Whether vLLM's `truncate_prompt_tokens` is set, and its limit. -1 stands for whatever fits."""
    if not (given := fields.take("truncate_prompt_tokens", becomes="max_input_tokens")):
        return False, None
    if given.integer() == 0 or given.integer() < -1:
        given.refuse("must be at least 1, or -1 for as many as fit")
    return True, None if given.integer() == -1 else given.integer()


def _check_sampler_order(given: Value) -> None:
    """llama.cpp's samplers, by name or by letter. It matters only where those that we have stand."""
    names = given.text() if isinstance(given.raw, str) else [item.text() for item in given.items()]
    placed = [name for name in names if name not in (*_IDLE_SAMPLERS, *_IDLE_SAMPLERS.values())]
    if names and [_SAMPLER_LETTERS.get(name, name) for name in placed] != list("kypmt"):
        given.refuse("is not supported, but for the default: top_k, typ_p, top_p, min_p and temperature")


def _read_sampling(fields: Fields, sampling: pb.Sampling) -> None:
    for ours, theirs in _NUMBERS.items():
        if value := fields.take(*theirs, becomes=f"sampling.{ours}"):
            setattr(sampling, ours, value.number())
    if sampling.HasField("typical_p") and sampling.typical_p == 0:
        sampling.typical_p = 1
    if top_k := fields.take("top_k", becomes="sampling.top_k"):
        sampling.top_k = 0 if top_k.integer() == -1 else top_k.integer()
    window = fields.take("repeat_last_n", becomes="sampling.repetition_window")
    if window and window.integer() != -1:
        sampling.repetition_window = window.integer()
    if (seed := fields.take("seed")) and seed.integer(_SEEDS) != -1:
        sampling.seed = seed.integer(_SEEDS) % 2**64
    if biases := fields.take("logit_bias", becomes="sampling.logit_bias"):
        sampling.logit_bias.extend(_read_biases(biases))


def _read_biases(given: Value) -> Iterator[pb.LogitBias]:
    """OpenAI's object, whose keys are ids, or llama.cpp's pairs. Either may name a text."""
    is_object = isinstance(given.raw, dict)
    for target, amount in given.entries() if is_object else map(_pair, given.items()):
        bias = _BANNED if amount.raw is False else amount.number()
        if not isinstance(target.raw, str):
            yield pb.LogitBias(token_id=target.integer(), bias=bias)
        elif is_object and _TOKEN_ID.fullmatch(target.raw):
            yield pb.LogitBias(token_id=int(target.raw), bias=bias)
        else:
            yield pb.LogitBias(text=target.text(), bias=bias)


def _pair(given: Value) -> tuple[Value, Value]:
    if not isinstance(given.raw, list) or len(given.raw) != 2:
        given.refuse("must be a pair of a token and its bias")
    target, amount = given.items()
    return target, amount
