import dataclasses
import zlib

import numpy as np
import pytest

from lastword.core.endings import StopReason
from lastword.core.events import Ended, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.model_drafter import ModelDrafter
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end
from tests.support.scripted import FakeDecoder

CONTEXT = 24


def logits_after(history):
    """Mostly counts round in threes, so that drafts stand, but every token in the context has a say."""
    logits = np.random.default_rng(zlib.crc32(history.tobytes())).normal(size=8).astype(np.float32)
    logits[(history[-1] + 1) % 3] += 3.5
    return logits


def plain_loop(request):
    context, answer = list(request.prompt), []
    while len(answer) < request.max_tokens:
        if len(context) == CONTEXT:
            kept = request.shift_after
            context = context[:kept] + context[kept + (CONTEXT - kept) // 2 :]
        answer.append(int(logits_after(np.array(context)).argmax()))
        context.append(answer[-1])
    return answer


@pytest.mark.parametrize(("draft_tokens", "draft_models"), [(0, 0), (7, 0), (7, 1)])
@pytest.mark.parametrize("blocks", [CONTEXT // 4, 64])
def test_shifts_give_the_plain_loops_answer_with_drafts_preemption_and_resumes(
    draft_tokens, draft_models, blocks
):
    decoder = FakeDecoder(logits_after, blocks=blocks, block_tokens=4)
    small = FakeDecoder(logits_after, blocks=64, block_tokens=4, token_work=0.02)
    drafters = [ModelDrafter(small, small.cache, CONTEXT, vocabulary=8)] * draft_models
    engine = Engine(decoder, lambda _: b"x", Limits(CONTEXT, 4, draft_tokens), drafters=drafters)
    fresh = [
        Request((7, 6, 5, 4, 3) * 4 + (7, 6), 70, sampling=Sampling(temperature=0), shift_after=kept)
        for kept in (0, 5, CONTEXT - 2)
    ]
    expected = {request: plain_loop(request) for request in fresh}
    for request in fresh:
        for cut in (1, 2, 3, 40):
            answer = expected[request]
            expected[dataclasses.replace(request, resumed=tuple(answer[:cut]))] = answer[cut:]

    events = run_to_end(engine, *expected)
    for request, answer in expected.items():
        assert [token.token_id for token in of(request, Token, events)] == answer
        assert [ended.ending.reason for ended in of(request, Ended, events)] == [StopReason.MAX_TOKENS]
    assert engine.cache_usage == 0
    assert any(chunk.logit_count > 1 for batch in decoder.batches for chunk in batch) == bool(draft_tokens)
    assert bool(small.batches) == bool(draft_models)
