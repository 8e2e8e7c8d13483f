"""LongRoPE, with short tables for up to 32 tokens. tests/interop compares it with transformers."""

import numpy as np
import pytest

from lastword.core.events import Admitted, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import (
    TOKENS,
    assert_near,
    assert_same_bits,
    build,
    load,
    logits_after,
    of,
    run_to_end,
    stock_logits,
)
from tests.support.recorder import Recorder
from tests.support.tiny import LONGROPE

each_path = pytest.mark.parametrize("lowered", [False, True], ids=["plain", "lowered"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build(tmp_path_factory.mktemp("longrope"), "fp16", **LONGROPE)


def engine_on(decoder, draft_tokens=0):
    return Engine(decoder, lambda token_id: b"", Limits(128, 8, draft_tokens, short_length=32))


def request_for(prompt, max_tokens=12):
    return Request(tuple(prompt), max_tokens, sampling=Sampling(temperature=0), logprobs=0)


@each_path
@pytest.mark.parametrize("length", [26, 32, 33])
def test_each_token_is_what_one_run_over_all_before_it_would_give(folder, kernels, lowered, length):
    loaded, request = load(folder, kernels if lowered else None, context=128), request_for(TOKENS[:length])
    assert (loaded.short_length, loaded.signature.positions) == (32, 128)
    tokens = list(request.prompt)
    engine = engine_on(loaded.decoder, draft_tokens=7 * lowered)
    for token in of(request, Token, run_to_end(engine, request)):
        logits = stock_logits(folder, tokens)[-1]
        assert token.logprobs.chosen == pytest.approx(logits.max() - np.logaddexp.reduce(logits), abs=3e-3)
        tokens.append(token.token_id)
    assert len(tokens) == length + 12


def test_short_and_long_sequences_share_a_step_but_no_block(folder, kernels):
    decoder = load(folder, kernels, context=128).decoder
    requests = [request_for(TOKENS[:length]) for length in (50, 20, 28, 40)]
    together = Recorder(decoder, 64)
    events = run_to_end(engine_on(together), *requests)
    assert [of(request, Admitted, events)[0].cached_token_count for request in requests] == [0, 0, 16, 32]
    for request in requests:
        run_to_end(engine_on(alone := Recorder(decoder, 64)), request)
        assert_same_bits(together.logits[request], alone.logits[request])


@each_path
def test_a_context_within_the_original_needs_only_the_short_tables(folder, kernels, lowered):
    loaded = load(folder, kernels if lowered else None, context=32)
    assert (loaded.short_length, loaded.signature.positions) == (None, 32)
    assert_near(logits_after(loaded.decoder, TOKENS, range(1, 33)), stock_logits(folder, TOKENS[:32]), 1e-2)


@each_path
def test_an_embedded_text_takes_the_tables_of_its_own_length(folder, kernels, lowered):
    def encoder(context):
        return load(folder, kernels if lowered else None, context=context, hidden_states=True).encoder

    long, short = encoder(128).run([TOKENS, TOKENS[:32]])
    assert_same_bits(short, encoder(32).run([TOKENS[:32]])[0])
    assert np.abs(long[:32] - short).max() > 0.1
    assert_same_bits(np.concatenate(list(encoder(128).run_in_chunks(TOKENS))), long)
