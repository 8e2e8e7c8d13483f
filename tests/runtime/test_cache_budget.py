"""How one budget is divided among groups."""

import random

import pytest

from lastword.core.errors import ModelError
from lastword.engine.cache.full import Full
from lastword.engine.cache.group import Sizes
from lastword.engine.cache.layout import total_bytes
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.cache.window import Window
from lastword.runtime.cache_budget import CacheBudget

KIB, MIB = 1 << 10, 1 << 20
GEMMA_3_4B = {Full(): 5 * 66 * KIB, Window(1024): 29 * 66 * KIB}
QWEN_3_5_9B = {Full(): 8 * 66 * KIB, Recurrent(): 50 * MIB}


def layout(block_bytes, context, megabytes=None):
    return CacheBudget(context, megabytes).layout(block_bytes, Sizes(16, 256), is_paged=True)


@pytest.mark.parametrize(
    ("context", "megabytes", "tokens"),
    [(100, None, 1024), (2000, None, 2000), (9000, None, 4096), (9000, 48, 48)],
)
def test_full_attention_alone_gets_the_whole_budget(context, megabytes, tokens):
    assert layout({Full(): 16 * MIB}, context, megabytes).token_capacity == tokens


def test_windows_leave_room_for_a_context_that_whole_layers_could_not_hold():
    assert layout(GEMMA_3_4B, 131_072).longest(131_072) == 131_072
    assert layout({Window(4096): 2 * MIB}, 32_768).longest(32_768) == 32_768


def test_a_context_longer_than_the_budget_still_leaves_slots_for_several_callers():
    cache = layout(QWEN_3_5_9B, 262_144)
    assert cache.longest(262_144) > 100_000
    assert cache.block_counts[Recurrent()] >= 32


@pytest.mark.parametrize("context", [512, 8192, 32_768, 100_000])
@pytest.mark.parametrize(
    "block_bytes", [GEMMA_3_4B, QWEN_3_5_9B, {Full(): 200 * KIB, Window(128): 200 * KIB}]
)
def test_the_default_budget_holds_a_context_of_under_4_gib(block_bytes, context):
    assert layout(block_bytes, context).longest(context) == context


@pytest.mark.parametrize(
    ("window", "block_kib"),
    [(1024, (10 * 132, 50 * 264)), (4096, (8 * 264, 24 * 264))],
    ids=["Gemma 4 31B", "Olmo 3"],
)
def test_large_windows_have_room_for_two_callers_by_default(window, block_kib):
    group = Window(window)
    cache = layout({Full(): block_kib[0] * KIB, group: block_kib[1] * KIB}, 262_144)
    assert cache.block_counts[group] >= 2 * group.blocks_needed(262_144, cache)


def test_a_budget_that_can_hold_the_context_does():
    assert layout(GEMMA_3_4B, 10_000, megabytes=360).longest(10_000) == 10_000


def test_a_budget_too_small_for_one_token_says_what_would_do():
    with pytest.raises(ModelError, match="at least 101 for"):
        layout(QWEN_3_5_9B, 1000, megabytes=100)
    assert layout(QWEN_3_5_9B, 1000, megabytes=101).longest(1000) == 16


@pytest.mark.parametrize("seed", range(200))
def test_the_budget_is_kept_and_used_and_a_window_never_shortens_the_context(seed):
    rng = random.Random(seed)
    groups = rng.sample([Full(), Window(128), Window(1024), Window(4096)], rng.randint(1, 3))
    block_bytes = {group: rng.randint(1, 999) * KIB for group in groups}
    context, megabytes = rng.choice([512, 8192, 131_072]), int(2 ** rng.uniform(2, 14))
    cache, one_of_each = layout(block_bytes, context, megabytes), sum(block_bytes.values())
    assert 0 <= megabytes * MIB - total_bytes(cache.block_counts, block_bytes) < one_of_each
    assert cache.longest(context) >= min(context, megabytes * MIB // one_of_each * 16)
