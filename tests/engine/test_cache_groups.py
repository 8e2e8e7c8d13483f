"""What windows and recurrent layers hold, and what later requests find of it. Blocks are 4 tokens."""

import random

import numpy as np
import pytest

from lastword.core.events import Admitted, Token
from lastword.core.requests import Request
from lastword.engine.cache.full import Full
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.cache.window import Window
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import of, run_to_end, step
from tests.support.fake_groups import GroupedDecoder

TEXT = random.Random(0).choices(range(10, 1000), k=2000)
OTHER = TEXT[::-1]

forgetful = pytest.mark.parametrize("group", [Window(9), Recurrent()], ids=str)


def hashed(history, is_long):
    return np.roll(np.arange(8, dtype=np.float32), sum(history))


def engine_with(group, blocks=500):
    decoder = GroupedDecoder(hashed, {Full(): 500, group: blocks})
    return Engine(decoder, lambda token_id: b"x", Limits(1200, 8)), decoder


def chat(history, max_tokens=1, **fields):
    return Request((*history, 1, 2, 3), max_tokens, stable_tokens=len(history), **fields)


def cached(engine, *requests):
    events = run_to_end(engine, *requests)
    return [of(request, Admitted, events)[0].cached_token_count for request in requests]


@forgetful
def test_the_memory_that_a_sequence_touches_does_not_grow_with_its_length(group):
    def touched(length):
        engine, decoder = engine_with(group)
        run_to_end(engine, chat(TEXT[:length], max_tokens=length))
        return {each: len(blocks) for each, blocks in decoder.touched.items()}

    short, long = touched(40), touched(200)
    assert long[group] == short[group] < 10
    assert long[Full()] > 4 * short[Full()]


@pytest.mark.parametrize(("group", "blocks"), [(Window(9), 5), (Recurrent(), 2)], ids=str)
def test_a_long_sequence_runs_in_a_pool_that_holds_only_what_one_step_needs(group, blocks):
    (engine, decoder), request = engine_with(group, blocks), chat(TEXT[:300], max_tokens=50)
    assert len(of(request, Token, run_to_end(engine, request))) == 50
    assert decoder.computed == 303 + 49


@forgetful
def test_a_second_turn_goes_on_from_the_first_prompt_though_the_template_rewrote_its_end(group):
    engine, _ = engine_with(group)
    run_to_end(engine, chat(TEXT[:102], max_tokens=200))
    second = [*TEXT[:102], 1, *OTHER[:30]]
    assert cached(engine, chat(second, max_tokens=200)) == [100]
    assert cached(engine, chat([*second, 1, *OTHER[50:60]])) == [132]


@forgetful
def test_an_answer_that_comes_back_as_it_was_is_not_computed_again(group):
    (engine, _), first = engine_with(group), chat(TEXT[:102], max_tokens=60)
    answer = [token.token_id for token in of(first, Token, run_to_end(engine, first))]
    assert cached(engine, chat([*first.prompt, *answer, *OTHER[:30]])) == [164]


@forgetful
@pytest.mark.parametrize(("kept", "hit"), [(103, 100), (97, 92)])
def test_a_raw_prompt_is_found_again_whole_or_without_its_last_few_tokens(group, kept, hit):
    engine, _ = engine_with(group)
    run_to_end(engine, Request(tuple(TEXT[:103]), 50))
    assert cached(engine, Request((*TEXT[:kept], *OTHER[:30]), 1))[0] >= hit


@forgetful
def test_a_prefix_that_two_requests_shared_is_there_for_the_third(group):
    engine, _ = engine_with(group)
    hits = [cached(engine, chat(TEXT[:100] + OTHER[start : start + 70]))[0] for start in (0, 100, 200)]
    assert hits == [0, 0, 100]


def test_a_window_finds_a_system_prompt_at_once_after_a_short_message():
    engine, _ = engine_with(Window(33))
    hits = [cached(engine, chat(TEXT[:200] + OTHER[start : start + 30], 99))[0] for start in (0, 100)]
    assert hits == [0, 200]


@forgetful
def test_requests_that_arrive_together_compute_their_prefix_once(group):
    engine, decoder = engine_with(group)
    requests = [chat(TEXT[:100] + OTHER[start : start + 70]) for start in (0, 100, 200, 300)]
    assert cached(engine, *requests) == [0, 100, 100, 100]
    assert decoder.computed == 100 + 4 * 73


def test_chats_that_take_turns_need_only_one_snapshot_each():
    (engine, _), chats = engine_with(Recurrent(), blocks=6 + 3), [[first] for first in range(6)]
    for turn in range(4):
        for history in chats:
            before = len(history) // 4 * 4
            history += TEXT[turn * 24 :][:24]
            assert cached(engine, chat(history, max_tokens=9)) == [before]


def test_a_long_tool_loop_leaves_the_snapshots_that_other_turns_will_need():
    """The template drops the loop's thoughts at the user's next message."""
    engine, _ = engine_with(Recurrent(), blocks=6)
    run_to_end(engine, chat(OTHER[:40]))
    run_to_end(engine, chat(TEXT[:100]))
    for length in range(120, 400, 20):
        assert cached(engine, chat(TEXT[:length], 9, follows_tool_result=True)) == [length - 20]
    assert cached(engine, chat(TEXT[:100] + OTHER[:9])) == [100]
    assert cached(engine, chat(OTHER[:49])) == [40]


def test_a_request_waits_for_the_fullest_group():
    engine, _ = engine_with(Recurrent(), blocks=5)
    for first in range(3):
        engine.add(Request((first,), max_tokens=9))
    assert sum(isinstance(event, Admitted) for event in step(engine)) == 2
    engine.plan()
    assert (engine.blocks_in_use, engine.cache_usage) == ({Full(): 2, Recurrent(): 4}, 4 / 5)
