"""When a draft model runs, and what it saves. test_random_schedules.py has it under stress."""

import dataclasses
import random
import zlib

import numpy as np
import pytest

from lastword.core.constraint import ConstraintError
from lastword.core.events import Token
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.model_drafter import ModelDrafter
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end, step
from tests.support.scripted import FakeDecoder

VOCABULARY = 1000
GREEDY = Sampling(temperature=0)


def model(salt=0, sharpness=30):
    """Its answers have no pattern, and so give n-grams nothing. Each salt makes another model."""

    def logits_after(history):
        rng = np.random.default_rng(zlib.crc32(history.tobytes(), salt))
        return sharpness * rng.standard_normal(VOCABULARY, np.float32)

    return logits_after


class Pair:
    """A target, and a draft model that costs a tenth as much."""

    def __init__(self, target=None, draft=None, *, context=4096, blocks=1024):
        self.target = FakeDecoder(target or model(), blocks=1024, fixed_cost=8)
        self.draft = FakeDecoder(draft or target or model(), blocks=blocks, fixed_cost=8, token_work=0.1)
        self.faults = []
        self.engine = Engine(
            self.target,
            lambda _: b"x",
            Limits(4096, 64, draft_tokens=15),
            drafters=[ModelDrafter(self.draft, self.draft.cache, context, VOCABULARY)],
            on_drafter_fault=self.faults.append,
        )
        self._alone = Engine(FakeDecoder(target or model(), blocks=1024), lambda _: b"x", Limits(4096, 64))

    def answer(self, *requests):
        """Gives the first one's tokens. All must be what the target gives without drafts."""
        events, expected = run_to_end(self.engine, *requests), run_to_end(self._alone, *requests)
        for request in requests:
            own = of(request, Token, events)
            plain = [dataclasses.replace(token, draft_size=0, was_guessed=False) for token in own]
            assert plain == of(request, Token, expected)
        return of(requests[0], Token, events)


def request(prompt_length=10, max_tokens=100, seed=0, **fields):
    prompt = tuple(random.Random(seed).choices(range(VOCABULARY), k=prompt_length))
    return Request(prompt, max_tokens, **{"sampling": GREEDY} | fields)


def tokens_read(decoder):
    return sum(len(chunk.token_ids) for batch in decoder.batches for chunk in batch)


def test_a_draft_model_that_agrees_saves_most_steps_and_the_tokens_say_so():
    tokens = (pair := Pair()).answer(request(logprobs=2))
    assert len(pair.target.batches) < 25
    assert sum(token.was_guessed for token in tokens) == 100 - len(pair.target.batches)
    assert sum(token.draft_size for token in tokens) == tokens_read(pair.target) - 9 - len(
        pair.target.batches
    )


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(seed=3),
        Sampling(seed=4, top_k=20, top_p=0.9, temperature=1.5),
        Sampling(temperature=0, frequency_penalty=9, logit_bias=((7, 12), (8, 12))),
    ],
)
def test_the_draft_is_drawn_with_the_answers_own_noise_and_penalties(sampling):
    tokens = Pair(model(sharpness=4)).answer(request(sampling=sampling))
    assert sum(token.was_guessed for token in tokens) > 40
    assert sum(token.was_guessed for token in tokens) >= sum(token.draft_size for token in tokens) - 3


class Alternating:
    """A constraint: even ids and odd ones in turn."""

    is_finished, outcome = False, None

    def __init__(self, parity=0):
        self._parity = parity

    def allowed_ids(self, stops):
        return np.arange(self._parity, VOCABULARY, 2)

    def accept(self, token_id):
        if token_id % 2 != self._parity:
            raise ConstraintError("out of turn")
        self._parity = 1 - self._parity

    def copy(self):
        return Alternating(self._parity)


def test_the_draft_keeps_to_the_answers_constraint():
    (pair := Pair()).answer(request(prompt_length=200, constraint=Alternating()))
    assert len(pair.target.batches) < 35
    assert not pair.faults


def test_a_draft_ends_where_the_model_is_unsure():
    def sure_for(count):
        sure, unsure = model(), model(salt=1, sharpness=0.1)
        return lambda history: unsure(history) if len(history) % (count + 1) == 0 else sure(history)

    for count in (2, 5):
        tokens = Pair(draft=sure_for(count)).answer(request())
        assert max(token.draft_size for token in tokens) == count


def test_a_draft_model_that_is_always_wrong_is_seldom_run_but_is_tried_again():
    (pair := Pair(draft=model(salt=1))).answer(request(max_tokens=900))
    late = [batch for batch in pair.draft.batches if batch[0].start > 400]
    assert 0 < len(late) < 100
    assert tokens_read(pair.target) < 1.3 * 900


def test_it_rests_while_many_answers_fill_the_step():
    (pair := Pair()).answer(*(request(prompt_length=2, max_tokens=20, seed=seed) for seed in range(16)))
    assert not pair.draft.batches


def test_a_few_answers_share_its_passes():
    (pair := Pair()).answer(*(request(seed=seed) for seed in range(3)))
    assert max(map(len, pair.draft.batches)) == 3
    assert len(pair.target.batches) < 50


def test_a_passage_that_is_being_copied_is_left_to_n_grams():
    def counting(history):
        return 30 * (np.arange(VOCABULARY) == (history[-1] + 1) % 200).astype(np.float32)

    (pair := Pair(counting)).answer(Request((*range(200), *range(20)), 150, sampling=GREEDY))
    assert not pair.draft.batches
    assert len(pair.target.batches) < 20


def test_a_long_prompt_is_read_only_for_an_answer_that_goes_on_long_enough_to_repay_it():
    (pair := Pair()).engine.add(request(prompt_length=2000, max_tokens=2000))
    tokens = []
    while not pair.draft.batches:
        tokens += [event for event in step(pair.engine) if isinstance(event, Token)]
    assert 20 < len(tokens) < 100
    for _ in range(20):
        tokens += step(pair.engine)
    assert tokens[-2].was_guessed
    assert max(len(batch[0].token_ids) for batch in pair.draft.batches) == pair.draft.costs.step_tokens

    (pair := Pair()).answer(request(prompt_length=2000, max_tokens=60))
    assert not pair.draft.batches


@pytest.mark.parametrize(("scope", "is_reused"), [("", True), ("another", False)])
def test_the_next_turn_reuses_what_it_has_read_within_one_scope(scope, is_reused):
    pair, first = Pair(), request(prompt_length=200)
    answer = tuple(token.token_id for token in pair.answer(first))
    pair.draft.batches = []
    pair.answer(Request((*first.prompt, *answer, 1, 2), 100, sampling=GREEDY, cache_scope=scope))
    assert (pair.draft.batches[0][0].start > 250) == is_reused


@pytest.mark.parametrize("limit", [{"context": 48}, {"blocks": 3}])
def test_an_answer_goes_on_past_the_drafts_context(limit):
    (pair := Pair(**limit)).answer(request())
    assert 40 < max(chunk.end for batch in pair.draft.batches for chunk in batch) <= 48
    assert not pair.faults


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: np.full(VOCABULARY, np.nan)])
def test_a_draft_model_that_fails_on_one_answer_still_helps_the_other(fault):
    sound, spared, struck = model(), request(seed=1), request(seed=2)

    def faulty(history):
        return fault() if history[0] == struck.prompt[0] and len(history) > 20 else sound(history)

    tokens = (pair := Pair(draft=faulty)).answer(spared, struck)
    assert sum(token.was_guessed for token in tokens) > 60
    assert len(pair.faults) == 1
