import itertools
import random

import pytest

from lastword.core.requests import Markup, Thinking
from lastword.text.markup import Kind, Splitter

MARKUP = Markup(Thinking.OPTIONAL, call_starts=("<tool_call>", '{"name":'), call_tag="<tool_call>")
FRAGMENTS = ["<think>", "</think>", "<tool_call>", "<", "</th", "\n", "a", '{"name":', "{", "}", '"', "\\"]


def split(texts):
    splitter = Splitter(MARKUP)
    pieces = [piece for text in texts for piece in splitter.add(text)] + splitter.finish()
    return [(kind, character) for kind, text in pieces for character in text], splitter.calls


@pytest.mark.parametrize("seed", range(5))
def test_no_text_is_lost_and_no_way_of_cutting_it_changes_a_kind(seed):
    rng = random.Random(seed)
    for _ in range(400):
        text = rng.choice(["", "<think>", " \n<think>", "\n" * 7]) + "".join(
            rng.choices(FRAGMENTS, k=rng.randint(0, 12))
        )
        cuts = sorted(rng.choices(range(len(text) + 1), k=4))
        whole = split([text])
        assert "".join(character for _, character in whole[0]) == text
        assert split(text) == split(text[a:b] for a, b in itertools.pairwise([0, *cuts, None])) == whole


def test_only_what_may_become_a_tag_is_held_back():
    splitter = Splitter(MARKUP)
    assert splitter.add("So\n<tool") == [(Kind.PROSE, "So")]
    assert splitter.add("s") == [(Kind.PROSE, "\n<tools")]
