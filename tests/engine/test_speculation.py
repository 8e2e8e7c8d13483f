import random

import numpy as np
import pytest

from lastword.core.endings import StopReason
from lastword.core.events import Admitted, Ended, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end
from tests.support.scripted import FakeDecoder

VOCABULARY = 200
PASSAGE = list(range(100))


def reciting(prompt, answer, *, context=1024):
    """An engine whose model follows `prompt` with `answer`, and is lost after any other token."""
    whole = [*prompt, *answer]

    def logits_after(history):
        if list(history) != whole[: len(history)] or len(history) == len(whole):
            return np.full(VOCABULARY, np.nan, np.float32)
        return np.eye(VOCABULARY, dtype=np.float32)[whole[len(history)]]

    decoder = FakeDecoder(logits_after, blocks=512, block_tokens=4)
    return Engine(decoder, lambda token_id: b"<%d>" % token_id, Limits(context, 16, draft_tokens=7)), decoder


def greedy(prompt, max_tokens, **fields):
    return Request(tuple(prompt), max_tokens, sampling=Sampling(temperature=0), **fields)


def answer_of(request, events):
    return [token.token_id for token in of(request, Token, events)]


def rows(decoder):
    return sum(chunk.logit_count for batch in decoder.batches for chunk in batch)


def test_a_passage_with_edits_is_copied_in_few_steps():
    edited = [150 if token_id % 30 == 29 else token_id for token_id in PASSAGE]
    (engine, decoder), request = reciting(PASSAGE, edited), greedy(PASSAGE, 100)
    assert answer_of(request, run_to_end(engine, request)) == edited
    assert len(decoder.batches) < 33


def test_a_loop_is_drafted_past_the_end_of_what_is_known():
    (engine, decoder), request = reciting([1], [5, 6] * 50), greedy([1], 100)
    assert answer_of(request, run_to_end(engine, request)) == [5, 6] * 50
    assert len(decoder.batches) < 22


def test_guesses_that_keep_failing_are_hardly_ever_run():
    rng = random.Random(0)
    prompt, answer = rng.choices(range(20), k=500), rng.choices(range(20), k=500)
    (engine, decoder), request = reciting(prompt, answer), greedy(prompt, 500)
    assert answer_of(request, run_to_end(engine, request)) == answer
    assert rows(decoder) < 1.2 * 500


@pytest.mark.parametrize(
    ("fields", "context", "reason", "length"),
    [
        ({"max_tokens": 42}, 1024, StopReason.MAX_TOKENS, 42),
        ({"max_tokens": 99}, 142, StopReason.CONTEXT_FULL, 42),
        ({"max_tokens": 99, "eos_ids": frozenset([42])}, 1024, StopReason.EOS, 42),
        ({"max_tokens": 99, "stop_strings": ("<40><41>",)}, 1024, StopReason.STOP_STRING, 42),
    ],
)
def test_an_answer_ends_in_the_middle_of_a_draft(fields, context, reason, length):
    (engine, decoder), request = reciting(PASSAGE, PASSAGE, context=context), greedy(PASSAGE, **fields)
    events = run_to_end(engine, request)
    assert answer_of(request, events) == PASSAGE[:length]
    assert [ended.ending.reason for ended in of(request, Ended, events)] == [reason]
    assert max(chunk.end for batch in decoder.batches for chunk in batch) < context
    assert engine.cache_usage == 0


def test_only_tokens_that_stood_are_cached():
    answer = [*PASSAGE[:23], 150]
    engine, decoder = reciting(PASSAGE, answer)
    run_to_end(engine, greedy(PASSAGE, 99, eos_ids=frozenset([150])))
    assert decoder.batches[-1][0].end >= 124, "a wrong guess should have filled the next block"
    later = greedy(PASSAGE * 2, 1)
    assert of(later, Admitted, run_to_end(engine, later))[0].cached_token_count == 120
