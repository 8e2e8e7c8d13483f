"""How keys share the generation engine. Time is counted in steps, and a block is 4 tokens."""

import dataclasses
import itertools
import random
from collections import Counter

import numpy as np
import pytest

from lastword.core.events import Admitted, Ended, Token
from lastword.core.requests import Request, Sampling
from lastword.engine.cache.full import Full
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.logprobs import HostRow
from lastword.engine.generate.prompt_queue import MAX_OVERTAKES
from lastword.engine.generate.scheduler import Limits
from lastword.engine.generate.shares import TURN_TOKENS
from lastword.engine.ledger import Ledger
from tests.support.decoders import step
from tests.support.scripted import COSTS

STEP, FEW_STEPS = 32, 3
ROW = HostRow(np.float32([1, 0]))
seeds = pytest.mark.parametrize("seed", range(6))


class Simulation:
    """An engine, and also its decoder, which only counts. No two prompts share a prefix."""

    costs = dataclasses.replace(COSTS, step_tokens=STEP, shared_step_tokens=STEP // 4)

    def __init__(self, places=8, blocks=4000, *, is_paged=True):
        self.cache = CacheLayout(4, STEP, {Full(): blocks}, is_paged)
        self.engine = Engine(self, lambda token_id: b"", Limits(4 * blocks, places))
        self.computed, self.answered, self.cached, self.ended = Counter(), Counter(), {}, set()
        self.last_batch, self.recomputed = [], 0
        self._reached, self._numbers = Counter(), itertools.count(2)

    def run(self, batch):
        self.last_batch = batch
        for chunk in batch:
            self.computed[chunk.sequence.key] += len(chunk.token_ids)
            self.recomputed += max(0, min(chunk.end, self._reached[chunk.sequence]) - chunk.start)
            self._reached[chunk.sequence] = max(chunk.end, self._reached[chunk.sequence])
        return [ROW] * sum(chunk.logit_count for chunk in batch)

    def forget(self, sequence):
        pass

    def ask(self, key, prompt=4, answer=1, **fields):
        """`prompt` is a length, or tokens."""
        prompt = (next(self._numbers),) * prompt if isinstance(prompt, int) else prompt
        request = Request(prompt, answer, sampling=Sampling(temperature=0), cache_scope=key, **fields)
        self.engine.add(request, key)
        return request

    def steps(self, count):
        for _ in range(count):
            for event in step(self.engine):
                self.answered[event.request] += isinstance(event, Token)
                if isinstance(event, Admitted):
                    assert event.request not in self.cached
                    self.cached[event.request] = event.cached_token_count
                if isinstance(event, Ended):
                    self.ended.add(event.request)

    def steps_until(self, condition, each_step=lambda: None):
        for count in range(20_000):
            if condition():
                return count
            each_step()
            self.steps(1)
        raise AssertionError("it never came true")

    def steps_to_first_token(self, request, each_step=lambda: None):
        return self.steps_until(lambda: self.answered[request], each_step)

    def finish(self):
        self.steps_until(lambda: self.engine.is_idle)

    @property
    def places(self):
        return Counter(chunk.sequence.key for chunk in self.last_batch)


@seeds
@pytest.mark.parametrize("blocks", [4000, 100], ids=["places are short", "the cache is short"])
def test_another_key_starts_within_a_few_steps_of_any_flood(seed, blocks):
    rng, run = random.Random(seed), Simulation(blocks=blocks)
    for _ in range(rng.choice([8, 72])):
        run.ask("flood", rng.choice([1, 20, 150]), answer=200)
    for _ in range(8):
        run.steps(rng.randint(5, 20))
        assert run.steps_to_first_token(run.ask("other", rng.randint(1, 8))) <= FEW_STEPS


def test_a_key_cannot_shut_others_out_by_asking_for_a_high_priority():
    run = Simulation()
    for _ in range(72):
        run.ask("flood", answer=500, priority=9)
    run.steps(20)
    humble = [run.ask("other", answer=500) for _ in range(8)]
    assert run.steps_to_first_token(humble[0]) <= FEW_STEPS
    run.steps(20)
    assert run.places == {"flood": 7, "other": 1}


def test_long_prompts_of_a_high_priority_go_first_but_hold_another_key_up_only_so_long():
    run = Simulation()
    for _ in range(20):
        run.ask("flood", 3000, priority=9)
    for _ in range(3):
        assert run.steps_to_first_token(run.ask("other")) == MAX_OVERTAKES + 1


@seeds
def test_places_are_divided_evenly_and_what_a_key_leaves_goes_to_the_others(seed):
    rng, run = random.Random(seed), Simulation(places=12)
    for key, count in rng.sample([("a", 40), ("b", 9), ("modest", 2)], 3):
        for _ in range(count):
            run.ask(key, answer=900)
        run.steps(rng.randint(1, 30))
    run.steps(20)
    assert run.places == {"a": 5, "b": 5, "modest": 2}
    recomputed = run.recomputed
    run.steps(100)
    assert run.recomputed == recomputed


def test_more_keys_than_places_take_turns():
    run = Simulation(places=1)
    requests = [run.ask(key, answer=900) for key in "abc"]
    run.steps(9 * TURN_TOKENS)
    assert all(2 * TURN_TOKENS <= run.answered[request] <= 4 * TURN_TOKENS for request in requests)


def test_one_key_alone_runs_its_answers_in_order_and_computes_nothing_twice():
    run = Simulation(places=2)
    requests = [run.ask(None, answer=3 * TURN_TOKENS) for _ in range(5)]
    run.finish()
    assert (list(run.cached), run.recomputed) == (requests, 0)


@seeds
def test_keys_get_like_shares_of_the_steps_whatever_the_sizes_and_numbers_of_their_prompts(seed):
    rng, run = random.Random(seed), Simulation()
    for key, (count, length) in enumerate(rng.sample([(1, 3000), (10, 300), (60, 50), (200, 15)], 3)):
        for _ in range(count):
            run.ask(key, length)
    run.steps(150)
    assert len(run.computed) == 3
    assert max(run.computed.values()) < 1.25 * min(run.computed.values())


def test_a_key_that_was_idle_or_slow_has_banked_little():
    run = Simulation()
    run.ask("slow", answer=9000)
    run.ask("busy", 12_000)
    run.steps(600)
    run.ask("idle", 1500)
    run.ask("slow", 1500)
    run.computed.clear()
    run.steps_until(lambda: run.computed["busy"])
    assert run.computed.total() < 8 * STEP


def test_few_keys_are_remembered():
    ledger = Ledger(STEP)
    for key in range(3000):
        ledger.charge([(key, 1)])
    assert len(ledger) <= 5 * STEP


@seeds
@pytest.mark.parametrize("key", ["same", "other"])
def test_short_prompts_always_pass_long_ones_within_a_few_steps(seed, key):
    rng, run = random.Random(seed), Simulation()
    for _ in range(rng.choice([1, 12])):
        run.ask("same", rng.randint(1000, 3000))
    for _ in range(50):
        run.steps(rng.randint(1, 2))
        assert run.steps_to_first_token(run.ask(key, rng.randint(1, 7))) <= FEW_STEPS


def test_a_long_prompt_that_is_mostly_cached_counts_as_short():
    run = Simulation()
    turn = run.ask(None, 2000)
    run.finish()
    run.ask(None, 1000)
    run.steps(1)
    assert run.steps_to_first_token(run.ask(None, (*turn.prompt, 1, 1))) == 1


@pytest.mark.parametrize("key", ["same", "other"])
def test_endless_short_prompts_leave_a_long_one_about_half_of_the_steps(key):
    run = Simulation()
    long = run.ask("same", 50 * STEP)
    assert run.steps_to_first_token(long, lambda: [run.ask(key, 7) for _ in range(5)]) <= 115


def test_a_short_prompt_passes_a_long_one_that_has_no_room_yet():
    run = Simulation(blocks=100)
    run.ask(None, 200, answer=150)
    run.ask(None, 300)
    run.steps(20)
    assert run.steps_to_first_token(run.ask(None)) == 1


@pytest.mark.parametrize("keys", [["same"], ["other"], ["a", "b", "c"]], ids=str)
def test_endless_small_requests_do_not_starve_one_that_needs_the_whole_cache(keys):
    run, keys, waiting = Simulation(blocks=50), itertools.cycle(keys), []

    def keep_busy():
        waiting[:] = [request for request in waiting if request not in run.ended]
        if len(waiting) < 6:
            waiting.append(run.ask(next(keys), answer=9))

    run.steps_until(lambda: run.ended, keep_busy)
    whole = run.ask("same", 197, answer=3)
    assert run.steps_until(lambda: whole in run.ended, keep_busy) < 400


@pytest.mark.parametrize("is_paged", [True, False])
@seeds
def test_preemption_does_not_thrash(seed, is_paged):
    rng = random.Random(seed)
    run = Simulation(rng.choice([1, 3, 8]), blocks=rng.choice([100, 300, 4000]), is_paged=is_paged)
    keys = rng.choice([2, 5, 20])
    for _ in range(20):
        run.ask(rng.randrange(keys), rng.choice([4, 40, 250]), answer=rng.choice([1, 30, 140]))
        run.steps(rng.randint(0, 9))
    run.finish()
    assert (len(run.ended), run.engine.cache_usage) == (20, 0)
    assert run.recomputed < 0.4 * run.computed.total()


def test_a_flood_of_many_times_the_cache_leaves_another_keys_prefix():
    run = Simulation(blocks=200)
    chat = run.ask("other", 81)
    for _ in range(40):
        run.ask("flood", 81)
    run.finish()
    again = run.ask("other", chat.prompt)
    run.finish()
    assert run.cached[again] == 80


def test_keys_that_have_left_give_the_cache_up_to_one_that_stays():
    run = Simulation(blocks=200)
    for key in range(9):
        run.ask(key, 81)
    for _ in range(60):
        run.ask("stays", 81)
    run.finish()
    chats = [run.ask("stays", 81) for _ in range(6)]
    run.finish()
    again = [run.ask("stays", chat.prompt) for chat in chats]
    run.finish()
    assert [run.cached[request] for request in again] == [80] * 6
