"""On the real model, nothing but a sequence's own tokens moves a bit of its logits."""

import dataclasses

import pytest

from lastword.core.events import Admitted, Scored, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import assert_same_bits, load, logits_after, of, run_to_end
from tests.support.recorder import Recorder
from tests.support.smollm import PROSE

ANSWER = 14


@pytest.fixture(scope="module")
def decoder(smollm_int8, kernels):
    return load(smollm_int8, kernels).decoder


@pytest.fixture(scope="module")
def prose(tokenizer):
    return tuple(tokenizer.encode(PROSE, add_special_tokens=True))


def request_for(prompt, max_tokens=ANSWER):
    return Request(prompt, max_tokens, sampling=Sampling(temperature=0.9, seed=7))


def engine_on(decoder, blocks=64, draft_tokens=0, **costs):
    recorder = Recorder(decoder, blocks, **costs)
    return Engine(recorder, lambda token_id: b"", Limits(blocks * 16, 8, draft_tokens)), recorder


def logits_alone(decoder, prompt, **costs):
    (engine, recorder), request = engine_on(decoder, **costs), request_for(prompt)
    run_to_end(engine, request)
    assert len(recorder.logits[request]) == ANSWER
    return recorder.logits[request]


@pytest.fixture(scope="module")
def alone(decoder, prose):
    return logits_alone(decoder, prose[:41])


def test_alone_and_batched(decoder, prose, alone):
    (engine, recorder), request = engine_on(decoder), request_for(prose[:41])
    others = [
        request_for(prose[start : start + length])
        for start, length in ((50, 3), (99, 70), (200, 17), (300, 1))
    ]
    run_to_end(engine, *others[:2], request, *others[2:])
    assert recorder.largest_batch == 5
    assert_same_bits(recorder.logits[request], alone)


@pytest.mark.parametrize("step_tokens", [1, 7, 16])
def test_chunked_and_whole(decoder, prose, alone, step_tokens):
    assert_same_bits(logits_alone(decoder, prose[:41], step_tokens=step_tokens), alone)


def test_cached_and_cold(decoder, prose, alone):
    (engine, recorder), request = engine_on(decoder), request_for(prose[:41])
    run_to_end(engine, request_for(prose[:60], max_tokens=1))
    [admitted] = of(request, Admitted, run_to_end(engine, request))
    assert admitted.cached_token_count == 32
    assert_same_bits(recorder.logits[request], alone)


def test_decoded_and_prefilled(decoder, prose):
    decoded = logits_after(decoder, prose[:70], range(1, 71))
    for length in (1, 15, 16, 17, 70):
        assert_same_bits(
            logits_after(decoder, prose[:length], [length], first_block=9)[0], decoded[length - 1]
        )


def test_preempted_and_not(decoder, prose, alone):
    (engine, recorder), request = engine_on(decoder, blocks=6), request_for(prose[:41])
    run_to_end(engine, request_for(prose[100:144], max_tokens=30), request)
    starts = recorder.starts[request]
    assert starts != sorted(starts), "the request should have been sent back to recompute"
    assert_same_bits(recorder.logits[request], alone)


def test_drafted_and_not(decoder, prose):
    """The log-probabilities show that the same bits lie behind the same tokens."""
    answers, steps = [], []
    for draft_tokens in (0, 7):
        engine, recorder = engine_on(decoder, draft_tokens=draft_tokens)
        request = dataclasses.replace(request_for(prose[:30] * 2 + prose[:4], max_tokens=40), logprobs=3)
        tokens = of(request, Token, run_to_end(engine, request))
        answers.append([(token.token_id, token.logprobs) for token in tokens])
        steps.append(len(recorder.starts[request]))
    assert answers[0] == answers[1]
    assert steps[1] < steps[0] == 40


@pytest.mark.parametrize("setting", ["cold", "cached", "chunked", "batched", "preempted"])
def test_a_prompts_scores_are_those_that_generating_it_gave(decoder, prose, setting):
    engine, _ = engine_on(decoder)
    first = dataclasses.replace(request_for(prose[:25]), logprobs=3)
    generated = [(token.token_id, token.logprobs) for token in of(first, Token, run_to_end(engine, first))]
    request = Request(first.prompt + tuple(each for each, _ in generated), 0, prompt_logprobs=3)

    others = []
    if setting == "preempted":
        engine, recorder = engine_on(decoder, blocks=5, prompt_rows=3)
        others = [request_for(prose[100:125])]
    elif setting != "cached":
        engine, recorder = engine_on(decoder, **({"prompt_rows": 7} if setting == "chunked" else {}))
        others = [request_for(prose[50:53]), dataclasses.replace(request)] if setting == "batched" else []
    events = of(request, Scored, run_to_end(engine, *others, request))
    assert [score for event in events for score in event.scores][24:] == generated
    if setting == "preempted":
        assert recorder.starts[request] != sorted(recorder.starts[request])


def test_on_one_thread_and_two(smollm_int8, kernels, prose, alone):
    assert_same_bits(logits_alone(load(smollm_int8, kernels, threads=1).decoder, prose[:41]), alone)


def test_on_each_instruction_set(smollm_int8, each_set, prose, alone):
    loaded = load(smollm_int8, each_set)
    assert loaded.kernels == each_set.chosen
    assert_same_bits(logits_alone(loaded.decoder, prose[:41]), alone)
