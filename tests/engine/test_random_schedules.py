"""Random arrivals, cancels and failures on a small pool. Two-token prompts force sharing and drafts."""

import random
import zlib

import numpy as np
import pytest

from lastword.core.endings import StopReason
from lastword.core.events import Admitted, Ended, Scored, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.logprobs import HostRow, logprobs
from lastword.engine.generate.sampling import Sampler
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end, step
from tests.support.scripted import FakeDecoder

EOS = 2


def logits_after(history):
    digest = zlib.crc32(np.asarray(history, np.int64).tobytes())
    return np.float32([digest % 5, digest // 5 % 5, digest // 25 % 5 - 3])


class FlakyDecoder(FakeDecoder):
    def __init__(self, rng):
        costs = {"step_tokens": rng.randint(1, 12), "shared_step_tokens": rng.randint(1, 6)}
        costs["prompt_rows"] = rng.choice([1, 3, 99])
        super().__init__(logits_after, rng.randint(6, 20), block_tokens=rng.choice([2, 3, 4]), **costs)
        self._rng = rng

    def run(self, batch):
        for chunk in batch:
            written = chunk.blocks[chunk.start // self.cache.block_tokens :]
            if any(set(written) & set(other.blocks) for other in batch if other is not chunk):
                pytest.fail("a block that is being written has two owners")
        of_prompts = [chunk.logit_count for chunk in batch if chunk.sequence.gap > 1]
        if sum(of_prompts) > self.costs.prompt_rows:
            pytest.fail("a step holds too many logits")
        rows = super().run(batch)
        if self._rng.random() < 0.02:
            raise RuntimeError("injected")
        return [HostRow(row.whole() * np.nan) if self._rng.random() < 0.01 else row for row in rows]


def plain_loop(request, context_length):
    """What the answer must be, with no scheduler, blocks or cache."""
    tokens, sampler = list(request.prompt), Sampler(request.sampling)
    for answered in range(request.max_tokens):
        if len(tokens) == context_length:
            return tokens, StopReason.CONTEXT_FULL
        if (token_id := sampler.choose(logits_after(tokens), tokens, answered)) == EOS:
            return tokens, StopReason.EOS
        tokens.append(token_id)
    return tokens, StopReason.MAX_TOKENS


def plain_scores(request):
    places = list(enumerate(request.prompt))[1:] if request.prompt_logprobs else []
    return [(each, logprobs(HostRow(logits_after(request.prompt[:at])), each, 2)) for at, each in places]


@pytest.mark.parametrize("seed", range(60))
def test_each_request_gets_one_ending_and_its_own_answer_and_every_block_returns(seed):
    rng = random.Random(seed)
    decoder = FlakyDecoder(rng)
    context = decoder.cache.token_capacity
    engine = Engine(decoder, lambda _: b"x", Limits(context, rng.randint(1, 6), rng.choice([0, 2, 9])))
    requests, events, cancelled_at = [], [], {}

    for _ in range(250):
        if rng.random() < 0.3:
            prompt = tuple(rng.choices([0, 1], [9, 1], k=rng.randint(1, min(14, context - 1))))
            fields = {"priority": rng.randint(0, 1), "sampling": Sampling(seed=rng.randrange(3))}
            fields["prompt_logprobs"] = rng.choice([None, None, 2])
            max_tokens = rng.randint(0 if fields["prompt_logprobs"] else 1, 16)
            requests.append(Request(prompt, max_tokens, eos_ids=frozenset([EOS]), **fields))
            engine.add(requests[-1])
        if requests and rng.random() < 0.1:
            engine.cancel(victim := rng.choice(requests[-8:]))
            cancelled_at.setdefault(victim, len(events))
        if not engine.is_idle:
            events += step(engine)
    events += run_to_end(engine)

    assert engine.blocks_in_use == 0
    for request in requests:
        own = of(request, object, events)
        tokens = [*request.prompt, *(token.token_id for token in of(request, Token, own))]
        expected, reason = plain_loop(request, context)
        scored = of(request, Scored, own)
        scores = [score for event in scored for score in event.scores]
        assert scores == plain_scores(request)[: len(scores)]
        kinds = [Admitted, *[Scored] * len(scored), *[Token] * (len(tokens) - len(request.prompt)), Ended]
        assert [type(event) for event in own] == kinds[: len(own)]
        assert tokens == expected[: len(tokens)]
        if request in cancelled_at:
            assert not of(request, object, events[cancelled_at[request] :])
        elif (ending := of(request, Ended, own)[0].ending).reason is StopReason.ERROR:
            assert "injected" in ending.error or "not finite" in ending.error
        else:
            assert (scores, tokens, ending.reason) == (plain_scores(request), expected, reason)

    # No block was lost or returned twice: one sequence can still fill the whole pool, and is read back whole.
    decoder.run = super(FlakyDecoder, decoder).run
    filler = Request((1,), context, sampling=Sampling(logit_bias=((EOS, -1e9),)))
    tokens = [token.token_id for token in of(filler, Token, run_to_end(engine, filler))]
    assert [1, *tokens] == plain_loop(filler, context)[0]
