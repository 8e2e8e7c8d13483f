import zlib

import numpy as np

from lastword.core.endings import StopReason
from lastword.core.events import Admitted, Ended, Token
from lastword.core.requests import Request
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.prompt_queue import MAX_OVERTAKES
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end, step
from tests.support.scripted import FakeDecoder

POISON = 99


def hashed(history):
    """Logits that change with every token of the history."""
    logits = np.random.default_rng(zlib.crc32(history.tobytes())).normal(size=8).astype(np.float32)
    return logits * np.nan if history[-1] == POISON else logits


def engine_with(blocks=64, max_sequences=4, **costs):
    decoder = FakeDecoder(hashed, blocks, block_tokens=4, **costs)
    return Engine(decoder, lambda token_id: b"x", Limits(blocks * 4, max_sequences)), decoder


def request(prompt, max_tokens=3, **fields):
    return Request(tuple(prompt), max_tokens, **fields)


def sizes(decoder):
    return [[len(chunk.token_ids) for chunk in batch] for batch in decoder.batches]


def answer(proto, events):
    return [token.token_id for token in of(proto, Token, events)]


def cached_counts(events):
    return [event.cached_token_count for event in events if isinstance(event, Admitted)]


def test_a_long_prompt_is_chunked_and_never_stops_running_answers():
    engine, decoder = engine_with(step_tokens=10, shared_step_tokens=4)
    engine.add(request([1], max_tokens=4))
    step(engine)
    run_to_end(engine, request(range(25), max_tokens=2))
    assert sizes(decoder) == [[1], [1, 4], [1, 4], [1, 4], [10], [3], [1]]


def test_chunks_shrink_as_attention_grows_dearer_but_only_to_a_quarter():
    engine, decoder = engine_with(step_tokens=16, doubling_depth=16)
    run_to_end(engine, request(range(60), max_tokens=1))
    assert sizes(decoder) == [[16], [8], [7], [6], [5], [5], [5], [4], [4]]


def test_a_request_takes_the_place_of_one_that_ends():
    engine, decoder = engine_with(max_sequences=2)
    run_to_end(engine, request([1], 1), request([2], 3), request([3, 3], 1))
    assert sizes(decoder) == [[1, 1], [1, 2], [1]]


def test_the_cache_never_covers_the_whole_prompt():
    engine, _ = engine_with()
    counts = [cached_counts(run_to_end(engine, request(range(n))))[0] for n in (12, 12, 11, 13, 4)]
    assert counts == [0, 8, 8, 12, 0]


def test_an_answer_is_cached_for_the_next_turn():
    (engine, _), first = engine_with(), request([1, 2], max_tokens=11)
    turn = [1, 2, *answer(first, run_to_end(engine, first)), 5]
    assert cached_counts(run_to_end(engine, request(turn))) == [12]


def test_equal_blocks_after_different_ones_or_in_another_scope_are_not_shared():
    engine, _ = engine_with()
    run_to_end(engine, request([1] * 4 + [2] * 5))
    assert cached_counts(run_to_end(engine, request([3] * 4 + [2] * 5), request([2] * 9))) == [0, 0]
    assert cached_counts(run_to_end(engine, request([1] * 4 + [2] * 5, cache_scope="other"))) == [0]


def test_requests_that_arrive_together_compute_their_prefix_once():
    engine, decoder = engine_with(step_tokens=16)
    events = run_to_end(engine, *(request([*range(40), last], max_tokens=1) for last in range(4)))
    assert cached_counts(events) == [0, 40, 40, 40]
    assert sum(map(sum, sizes(decoder))) == 41 + 3


def test_one_who_waits_for_a_prefix_holds_nothing_and_outlives_its_owner():
    (engine, _), owner, waiter = engine_with(step_tokens=16), request(range(40)), request(range(40))
    engine.add(owner)
    engine.add(waiter)
    step(engine)
    assert engine.cache_usage == 10 / 64
    engine.cancel(owner)
    assert cached_counts(run_to_end(engine)) == [16]


def test_the_least_recently_used_prefix_is_evicted_from_its_end():
    engine, _ = engine_with(blocks=6)
    for token_id in (1, 2, 1, 3):
        run_to_end(engine, request([token_id] * 9, max_tokens=1))
    assert [cached_counts(run_to_end(engine, request([i] * 9, 1)))[0] for i in (1, 2)] == [8, 4]


def test_more_tokens_than_the_cache_holds_all_finish_with_their_own_answers():
    requests = [request([first] * 3, max_tokens=20) for first in range(4)]
    engine, decoder = engine_with(blocks=8)
    events = run_to_end(engine, *requests)
    assert sum(map(sum, sizes(decoder))) > 4 * 22, "some tokens should have been recomputed"
    for proto in requests:
        assert len(of(proto, Admitted, events)) == 1
        assert answer(proto, events) == answer(proto, run_to_end(engine_with()[0], proto))


def test_a_cancelled_request_is_computed_no_further():
    (engine, decoder), running, queued = engine_with(max_sequences=1), request([1], 99), request([2], 99)
    engine.add(running)
    engine.add(queued)
    step(engine)
    engine.cancel(queued)
    engine.cancel(running)
    assert (run_to_end(engine), len(decoder.batches), engine.cache_usage) == ([], 1, 0)


def test_logits_that_are_not_finite_end_only_their_sequence_and_are_not_cached():
    (engine, _), bad, good = engine_with(), request([7] * 8 + [POISON]), request([1])
    events = run_to_end(engine, bad, good)
    assert [of(proto, Ended, events)[0].ending.reason for proto in (bad, good)] == [
        StopReason.ERROR,
        StopReason.MAX_TOKENS,
    ]
    assert cached_counts(run_to_end(engine, request([7] * 9))) == [0]


def test_higher_priority_runs_first():
    engine, _ = engine_with(max_sequences=1)
    events = run_to_end(engine, *(request([i], priority=p) for i, p in enumerate([0, -1, 5, 0, 5])))
    assert [event.request.prompt[0] for event in events if isinstance(event, Admitted)] == [2, 4, 0, 3, 1]


def test_priority_starves_nobody():
    (engine, _), humble = engine_with(max_sequences=1), request([1], 1)
    events = run_to_end(engine, humble, *(request([2], 1, priority=1 + index) for index in range(100)))
    assert [event.request for event in events if isinstance(event, Admitted)].index(humble) == MAX_OVERTAKES
