"""Random arrivals, cancels and failures on small pools. Two-token prompts force sharing and drafts."""

import dataclasses
import random
import zlib

import numpy as np
import pytest

from lastword.core.endings import StopReason
from lastword.core.events import Admitted, Ended, Scored, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.cache.full import Full
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.cache.window import Window
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.logprobs import HostRow, logprobs
from lastword.engine.generate.model_drafter import ModelDrafter
from lastword.engine.generate.sampling import Sampler
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end, step
from tests.support.fake_groups import GroupedDecoder

EOS = 2
GROUPS = {
    "full": [Full()],
    "window": [Window(5)],
    "full and windows": [Full(), Window(1), Window(4)],
    "full and recurrent": [Full(), Recurrent()],
    "every kind": [Full(), Window(6), Recurrent()],
}


def logits_after(history, is_long):
    digest = zlib.crc32(np.asarray(history, np.int64).tobytes(), is_long)
    return np.float32([digest % 5, digest // 5 % 5, digest // 25 % 5 - 3])


class FlakyDecoder(GroupedDecoder):
    def __init__(self, rng, groups, logits_after=logits_after):
        costs = {"step_tokens": rng.randint(1, 12), "shared_step_tokens": rng.randint(1, 6)}
        costs["prompt_rows"] = rng.choice([1, 3, 99])
        counts = {
            group: rng.randint(2, 9) if group == Recurrent() else rng.randint(6, 20) for group in groups
        }
        super().__init__(logits_after, counts, rng.choice([2, 3, 4]), rng.randint(1, 9), **costs)
        self._rng = rng

    def run(self, batch):
        of_prompts = [chunk.logit_count for chunk in batch if chunk.sequence.gap > 1]
        if sum(of_prompts) > self.costs.prompt_rows:
            pytest.fail("a step holds too many logits")
        rows = super().run(batch)
        if self._rng.random() < 0.02:
            raise RuntimeError("injected")
        return [HostRow(row.whole() * np.nan) if self._rng.random() < 0.01 else row for row in rows]


def poor_logits_after(history, is_long):
    """A draft model's: wrong for a third of all histories, and with a row of padding that would win."""
    is_wrong = zlib.crc32(bytes(history)) % 3 == 0
    return np.append(logits_after(history, is_wrong), np.float32(9))


def flaky_drafter(rng):
    decoder = FlakyDecoder(rng, rng.choice([[Full()], [Window(5)], [Full(), Window(4)]]), poor_logits_after)
    decoder.costs = dataclasses.replace(decoder.costs, token_work=0.02, prompt_rows=99)
    return ModelDrafter(decoder, decoder.cache, rng.choice([15, 80]), vocabulary=3)


def plain_loop(request, limits):
    """What the answer must be, with no scheduler, blocks or cache."""
    tokens, sampler = list(request.prompt), Sampler(request.sampling)
    for answered in range(request.max_tokens):
        if len(tokens) == limits.context_length:
            return tokens, StopReason.CONTEXT_FULL
        logits = logits_after(tokens, len(tokens) > limits.short_length)
        if (token_id := sampler.choose(logits, tokens, answered)) == EOS:
            return tokens, StopReason.EOS
        tokens.append(token_id)
    return tokens, StopReason.MAX_TOKENS


def plain_scores(request, limits):
    places = list(enumerate(request.prompt))[1:] if request.prompt_logprobs else []
    is_long = len(request.prompt) > limits.short_length
    return [
        (each, logprobs(HostRow(logits_after(request.prompt[:at], is_long)), each, 2)) for at, each in places
    ]


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("groups", GROUPS)
def test_each_request_gets_one_ending_and_its_own_answer_and_every_block_returns(groups, seed):
    rng = random.Random(f"{groups}{seed}")
    decoder = FlakyDecoder(rng, GROUPS[groups])
    context, drafts = decoder.cache.longest(80), rng.choice([0, 2, 9]) * decoder.cache.can_rewind
    limits = Limits(context, rng.randint(1, 6), drafts, short_length=rng.choice([context, 11]))
    drafters, faults = [flaky_drafter(rng)] * (seed % 2), []
    engine = Engine(decoder, lambda _: b"x", limits, drafters=drafters, on_drafter_fault=faults.append)
    requests, events, cancelled_at = [], [], {}

    for _ in range(250):
        if rng.random() < 0.3:
            prompt = tuple(rng.choices([0, 1], [9, 1], k=rng.randint(1, min(24, context - 1))))
            fields = {"priority": rng.randint(0, 1), "sampling": Sampling(seed=rng.randrange(3))}
            fields["prompt_logprobs"] = rng.choice([None, None, 2])
            fields["stable_tokens"] = rng.choice([None, rng.randint(0, len(prompt))])
            fields["follows_tool_result"] = rng.random() < 0.3
            max_tokens = rng.randint(0 if fields["prompt_logprobs"] else 1, 16)
            requests.append(Request(prompt, max_tokens, eos_ids=frozenset([EOS]), **fields))
            engine.add(requests[-1], key=rng.randint(0, seed % 4))
        if requests and rng.random() < 0.1:
            engine.cancel(victim := rng.choice(requests[-8:]))
            cancelled_at.setdefault(victim, len(events))
        if not engine.is_idle:
            events += step(engine)
    events += run_to_end(engine)

    assert engine.cache_usage == 0
    assert not any(pool.in_use for drafter in drafters for pool in drafter.cache.pools.values())
    assert [fault for fault in faults if "injected" not in fault and "not finite" not in fault] == []
    for request in requests:
        own = of(request, object, events)
        tokens = [*request.prompt, *(token.token_id for token in of(request, Token, own))]
        expected, reason = plain_loop(request, limits)
        scored = of(request, Scored, own)
        scores = [score for event in scored for score in event.scores]
        assert scores == plain_scores(request, limits)[: len(scores)]
        kinds = [Admitted, *[Scored] * len(scored), *[Token] * (len(tokens) - len(request.prompt)), Ended]
        assert [type(event) for event in own] == kinds[: len(own)]
        assert tokens == expected[: len(tokens)]
        if request in cancelled_at:
            assert not of(request, object, events[cancelled_at[request] :])
        elif (ending := of(request, Ended, own)[0].ending).reason is StopReason.ERROR:
            assert "injected" in ending.error or "not finite" in ending.error
        else:
            assert (scores, tokens, ending.reason) == (plain_scores(request, limits), expected, reason)

    # No block was lost or returned twice: the longest sequence still fits, and is read back whole.
    decoder.run = super(FlakyDecoder, decoder).run
    filler = Request((1,), context, sampling=Sampling(logit_bias=((EOS, -1e9),)))
    tokens = [token.token_id for token in of(filler, Token, run_to_end(engine, filler))]
    assert [1, *tokens] == plain_loop(filler, limits)[0]
