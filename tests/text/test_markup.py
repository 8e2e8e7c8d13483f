import itertools
import random

import pytest

from lastword.core.markup import Kind
from tests.support.answers import model_of, read, request_of
from tests.support.chats import LLAMA, QWEN
from tests.support.constrained import compiler
from tests.support.formats import FORMATS
from tests.support.schemas import record
from tests.support.smollm import EOS

TOOLS = {"weather": record(city={"type": "string"}), "clock": {}}
FRAGMENTS = ["<think>", "</think>", "<tool_call>", "<", "</th", "\n", "a", '{"name": "', "{", "}", '"', "\\"]


@pytest.fixture
def request_for(tokenizer):
    def request_for(template):
        model = model_of(tokenizer, template, eos_ids=[EOS])
        vars(model)["constraints"] = compiler()
        return request_of(model, TOOLS)

    return request_for


@pytest.mark.parametrize("template", [QWEN, LLAMA], ids=["hermes", "llama"])
def test_no_text_is_lost_and_no_way_of_cutting_it_changes_a_kind(request_for, template):
    rng, request = random.Random(0), request_for(template)
    for _ in range(600):
        start = rng.choice(["", "<think>", " \n<think>", "\n" * 7])
        texts = [start, *rng.choices(FRAGMENTS, k=rng.randint(0, 12))]
        assert split(request, texts) == split(request, "".join(texts)) == split(request, ["".join(texts)])
        assert "".join(character for _, character in split(request, texts)[0]) == "".join(texts)


def split(request, texts):
    splitter = request.splitter()
    pieces = [piece for text in texts for piece in splitter.add(text)] + splitter.finish()
    return [(kind, character) for kind, text in pieces for character in text], splitter.calls


@pytest.mark.parametrize("name", FORMATS)
def test_wherever_an_answer_is_cut_short_it_has_only_whole_calls(request_for, name):
    own = FORMATS[name]
    request, text = request_for(own.template), own.thought + own.prose + (own.both or own.clock)
    whole = read(request, text)
    runs = itertools.groupby(enumerate(whole.kinds, 1), lambda each: each[1][0] == "TOOL_CALL")
    ends = [list(run)[-1][0] for is_call, run in runs if is_call]
    assert len(ends) == len(whole.calls) > 0
    for cut in range(len(text)):
        assert read(request, text[:cut]).calls == whole.calls[: sum(end <= cut for end in ends)]


def test_only_what_may_become_a_tag_is_held_back(request_for):
    splitter = request_for(QWEN).splitter()
    assert splitter.add("So\n<tool") == [(Kind.PROSE, "So")]
    assert splitter.add("s") == [(Kind.PROSE, "\n<tools")]
