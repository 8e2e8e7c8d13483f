"""The embedding engine, over an encoder whose states spell out the tokens that it was given."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from lastword.core.endings import StopReason
from lastword.core.events import Admitted, Embedded, Ended
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.engine import EmbeddingEngine
from lastword.engine.embed.heads import ACTIVATIONS, Head, Pooling
from lastword.engine.embed.scheduler import LOOKAHEAD, MAX_PASSES, EmbeddingLimits
from tests.support.encoders import drain

CRASH, INFINITY = -1, -2


class Echo:
    """Each token's state is its id and its text's length."""

    width = 2

    def __init__(self):
        self.steps = []

    def run(self, texts):
        self.steps.append([len(text) for text in texts])
        if any(CRASH in text for text in texts):
            raise RuntimeError("out of memory\nand more")
        return [
            np.float32([[np.inf if id_ == INFINITY else id_, len(text)] for id_ in text]) for text in texts
        ]


class CausalEcho(Echo):
    chunk_tokens = 16

    def __init__(self):
        super().__init__()
        self.held = 0
        """The tokens for which it has a cache."""

    def run_in_chunks(self, text):
        [states] = Echo().run([text])
        self.held += len(text)
        try:
            for chunk in np.array_split(states, -(-len(text) // self.chunk_tokens)):
                self.steps.append([len(chunk)])
                yield chunk
        finally:
            self.held -= len(text)


def start(step_tokens=40, step_texts=LOOKAHEAD, stages=(), kind=Echo):
    encoder = kind()
    return EmbeddingEngine(
        encoder, Head((Pooling.MEAN,), stages), EmbeddingLimits(step_tokens, step_texts)
    ), encoder


def ask(engine, lengths, *, first_id=0, key=None, **options):
    texts = tuple(Text((first_id + index,) * length) for index, length in enumerate(lengths))
    request = EmbeddingRequest(texts, **options)
    engine.add(request, key)
    return request


def step(engine):
    plan, admissions = engine.plan()
    return admissions + engine.run(plan)


def served(engine):
    return {event.request for event in step(engine)}


def endings(events):
    return {event.request: event.ending for event in events if isinstance(event, Ended)}


def test_small_requests_share_a_step():
    engine, encoder = start()
    requests = [ask(engine, [length]) for length in (3, 20, 9)]
    assert set(endings(step(engine))) == set(requests)
    assert encoder.steps == [[3, 9, 20]]


def test_bulk_jobs_are_batched_together_by_length():
    engine, encoder = start(step_tokens=40)
    ask(engine, [20, 5, 30, 5, 30])
    ask(engine, [5, 30, 20, 5, 30, 30])
    drain(engine)
    assert encoder.steps[:2] == [[20, 20], [5, 5, 5, 5]]


def test_a_query_overtakes_a_bulk_job_and_runs_without_it():
    engine, _ = start()
    ask(engine, [10] * 100)
    step(engine)
    query = ask(engine, [10])
    events = step(engine)
    assert [type(event) for event in events] == [Admitted, Embedded, Ended]
    assert {event.request for event in events} == {query}


def test_a_request_of_a_few_steps_is_not_diluted_with_bulk_work():
    engine, _ = start(step_tokens=40)
    ask(engine, [9, 10, 11, 12] * 100)
    live = ask(engine, [9, 10, 11, 12] * 2)
    events = step(engine) + step(engine) + step(engine)
    assert {event.request for event in events} == set(endings(events)) == {live}


def test_priority_outranks_size():
    engine, _ = start()
    ask(engine, [10])
    urgent = ask(engine, [10] * 100, priority=1)
    assert served(engine) == {urgent}


@pytest.mark.parametrize("priority", [0, 5])
def test_endless_queries_do_not_starve_a_bulk_job(priority):
    engine, _ = start()
    bulk = ask(engine, [10] * 100)
    turns = 0
    for _ in range(5 * (MAX_PASSES + 1)):
        ask(engine, [3], priority=priority)
        turns += bulk in served(engine)
    assert 4 <= turns <= 5


@pytest.mark.parametrize("seed", range(6))
def test_keys_get_like_shares_whatever_the_sizes_and_numbers_of_their_jobs(seed):
    rng, (engine, _) = random.Random(seed), start()
    keys, tokens = {}, Counter()
    for key, (jobs, texts) in enumerate(rng.sample([(1, 900), (3, 300), (40, 20), (200, 4)], 3)):
        for _ in range(jobs):
            keys[ask(engine, [rng.randint(5, 15) for _ in range(texts)], key=key)] = key
    for _ in range(200):
        plan, _ = engine.plan()
        engine.run(plan)
        for job, indices in plan.items():
            tokens[keys[job.request]] += job.lengths[indices].sum()
    assert len(tokens) == 3
    assert max(tokens.values()) < 1.25 * min(tokens.values())


def test_another_keys_larger_job_is_served_at_once_behind_a_flood_of_queries():
    engine, _ = start()
    for _ in range(288):
        ask(engine, [20], key="flood")
    step(engine)
    assert ask(engine, [30], key="other") in served(engine)


def test_a_query_is_served_between_the_chunks_of_a_decoders_long_text():
    engine, encoder = start(step_tokens=16, kind=CausalEcho)
    long = ask(engine, [160])
    step(engine)
    assert served(engine) == set()
    assert {ask(engine, [3])} == served(engine)
    [embedded, _] = drain(engine)
    assert (embedded.request, np.array(embedded.results).tolist()) == (long, [[0, 160]])
    assert encoder.steps == [[16], [16], [3], *[[16]] * 8]


@pytest.mark.parametrize("priority", [0, 5])
@pytest.mark.parametrize("key", [None, "another"])
def test_long_texts_hold_little_cache_together_and_all_end_under_endless_queries(priority, key):
    (engine, encoder), rng = start(step_tokens=16, kind=CausalEcho), random.Random(0)
    unfinished = {ask(engine, [rng.randint(17, 200)], key=rng.choice([None, 1, 2])) for _ in range(12)}
    queries = set()
    for _ in range(1500):
        if not unfinished:
            break
        if len(queries) < 4:
            queries.add(ask(engine, [rng.choice([3, 3, 20])], priority=priority, key=key))
        ended = set(endings(step(engine)))
        unfinished, queries = unfinished - ended, queries - ended
        assert encoder.held < 2 * 200
    assert not unfinished


def test_a_cancel_frees_a_long_texts_cache():
    engine, encoder = start(step_tokens=16, kind=CausalEcho)
    long = ask(engine, [160])
    step(engine)
    assert encoder.held == 160
    engine.cancel(long)
    assert encoder.held == 0


def test_a_bulk_job_gives_vectors_at_every_step():
    engine, _ = start(step_tokens=200)
    rng = random.Random(0)
    ask(engine, [rng.randint(2, 100) for _ in range(1500)])
    while not engine.is_idle:
        [embedded] = [event for event in step(engine) if isinstance(event, Embedded)]
        assert 1 <= len(embedded.results) <= LOOKAHEAD


def test_a_failed_step_ends_only_the_request_that_it_failed_on():
    engine, _ = start()
    doomed, beside, later = ask(engine, [1], first_id=CRASH), ask(engine, [2]), ask(engine, [40])
    ended = endings(drain(engine))
    assert (ended[doomed].reason, ended[doomed].error) == (
        StopReason.ERROR,
        "the model failed: out of memory",
    )
    assert ended[beside].reason is ended[later].reason is StopReason.COMPLETE


def test_an_infinity_ends_only_its_own_request_even_behind_a_sigmoid():
    engine, _ = start(stages=(ACTIVATIONS["Sigmoid"],))
    doomed, beside = ask(engine, [1], first_id=INFINITY), ask(engine, [2])
    ended = endings(step(engine))
    assert (ended[doomed].reason, ended[beside].reason) == (StopReason.ERROR, StopReason.COMPLETE)


def test_vectors_are_cut_to_their_dimensions_and_then_normalised():
    engine, _ = start()
    for options in ({}, {"normalize": True}, {"dimensions": 1}, {"dimensions": 1, "normalize": True}):
        ask(engine, [4], first_id=3, **options)
    vectors = [event.results[0].tolist() for event in step(engine) if isinstance(event, Embedded)]
    assert vectors == [[3, 4], pytest.approx([0.6, 0.8]), [3], [1]]


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ("cls", 1),
        ("max", 6),
        ("mean", 3),
        ("mean_sqrt_len_tokens", 6),
        ("weightedmean", (1 * 2 + 2 * 3 + 6 * 4 + 3 * 5) / 14),
        ("lasttoken", 3),
    ],
)
def test_pooling_leaves_out_a_prompt(pooling, expected):
    states = np.float32([[100], [1], [2], [6], [3]])
    assert Pooling(pooling).apply(states, skipped=1).tolist() == pytest.approx([expected])


@pytest.mark.parametrize("seed", range(20))
def test_random_arrivals_cancels_and_failures_keep_every_promise(seed):
    rng = random.Random(seed)
    step_tokens, step_texts = rng.choice([8, 60, 400]), rng.choice([1, 5, LOOKAHEAD])
    engine, encoder = start(step_tokens, step_texts, kind=rng.choice([Echo, CausalEcho]))
    heard, cancelled = defaultdict(list), set()
    requests = []
    for turn in range(100_000):
        if turn < 40 and rng.random() < 0.5:
            lengths = [rng.randint(1, 30) for _ in range(rng.choice([0, 1, 1, 4, 30, 300]))]
            first_id = rng.choice([CRASH, INFINITY, *range(20)])
            lengths = lengths[:1] if first_id == INFINITY else lengths
            options = {"priority": rng.randint(0, 2), "key": rng.randint(0, 2)}
            requests.append(ask(engine, lengths, first_id=first_id, **options))
        if requests and turn < 60 and rng.random() < 0.1:
            engine.cancel(victim := rng.choice(requests))
            cancelled.add(victim)
        if turn >= 40 and engine.is_idle:
            break
        for event in step(engine):
            assert event.request not in cancelled
            heard[event.request].append(event)

    assert engine.is_idle
    assert all(len(lengths) == 1 or sum(lengths) <= step_tokens for lengths in encoder.steps)
    assert max(map(len, encoder.steps)) <= step_texts
    for request in set(requests) - cancelled:
        check_story(request, heard[request])


def check_story(request, events):
    admitted, *batches, ended = events
    assert isinstance(admitted, Admitted)
    vectors = []
    for batch in batches:
        assert batch.start == len(vectors)
        vectors += np.array(batch.results).tolist()
    expected = [[text.token_ids[0], len(text)] for text in request.texts]
    assert vectors == expected[: len(vectors)]
    is_poisoned = any(first_id < 0 for first_id, _ in expected)
    if ended.ending.reason is StopReason.COMPLETE:
        assert len(vectors) == len(expected)
        assert not is_poisoned
    else:
        assert ended.ending.reason is StopReason.ERROR
        assert is_poisoned
