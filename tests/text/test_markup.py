import itertools
import random

import pytest

from lastword.core.markup import Kind, Piece
from tests.support.answers import by_character, model_of, outcome_of, read, request_of
from tests.support.chats import LLAMA, QWEN
from tests.support.constrained import compiler
from tests.support.formats import FORMATS
from tests.support.schemas import record
from tests.support.smollm import EOS

TOOLS = {"weather": record(city={"type": "string"}), "clock": {}}
FRAGMENTS = ["<think>", "</think>", "<tool_call>", "<", "</th", "\n", "a", '{"name": "', "{", "}", '"', "\\"]


@pytest.fixture
def model_for(tokenizer):
    def model_for(template):
        model = model_of(tokenizer, template, eos_ids=[EOS])
        vars(model)["constraints"] = compiler()
        return model

    return model_for


@pytest.fixture
def request_for(model_for):
    return lambda template: request_of(model_for(template), TOOLS)


@pytest.mark.parametrize("template", [QWEN, LLAMA], ids=["hermes", "llama"])
def test_no_text_is_lost_and_no_way_of_cutting_it_changes_a_kind(request_for, template):
    rng, request = random.Random(0), request_for(template)
    for _ in range(600):
        start = rng.choice(["", "<think>", " \n<think>", "\n" * 7])
        texts = [start, *rng.choices(FRAGMENTS, k=rng.randint(0, 12))]
        assert split(request, texts) == split(request, "".join(texts)) == split(request, ["".join(texts)])
        assert "".join(piece.text for piece in split(request, texts)[0]) == "".join(texts)


def split(request, texts):
    splitter = request.splitter()
    pieces = [piece for text in texts for piece in splitter.add(text)] + splitter.finish()
    return by_character(pieces), splitter.calls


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


@pytest.mark.parametrize("tools", [TOOLS, None])
@pytest.mark.parametrize(
    ("name", "text", "reasoning", "prose"),
    [
        ("gemma", "<|channel>thought\n<channel|>Hello<channel|>", "", "Hello"),
        ("gemma", "Hello<|channel>thought\n<channel|><channel|>", "", "Hello"),
        ("gemma", "<|channel><|channel>thought\n<channel|>Hello", "", "Hello"),
        ("gemma", "<|channel>thought\na<channel|>So\n<|channel>thought\nb\n<channel|>no", "ab", "So\nno"),
        ("granite", "<think>Hm.</think><response>Hello</response>", "Hm.", "Hello"),
        ("granite", "<response>Hello</response>", "", "<response>Hello</response>"),
        ("smollm3", "<think>Hm.</think>\n</think>\nHello", "Hm.", "Hello"),
        ("qwen_xml", "Write <think>a</think>.", "", "Write <think>a</think>."),
    ],
)
def test_tags_amid_prose_are_markup_where_models_leave_them(model_for, tools, name, text, reasoning, prose):
    request = request_of(model := model_for(FORMATS[name].template), tools)
    assert not tools or outcome_of(model, request, text) == "EOS"
    reading = read(request, text)
    assert (reading.text("REASONING"), reading.text("PROSE")) == (reasoning, prose)


def test_gemma_may_think_although_the_prompt_has_closed_a_thought(request_for):
    request = request_for(FORMATS["gemma"].template + "<|channel>thought\n<channel|>")
    reading = read(request, "<|channel>thought\nHm.<channel|>Hello")
    assert (reading.text("REASONING"), reading.text("PROSE")) == ("Hm.", "Hello")


@pytest.mark.parametrize(
    ("name", "text", "prose"),
    [
        ("olmo", "<function_calls>clock()\n</function_calls>", ""),
        ("lfm2", FORMATS["lfm2"].clock + "Checking the time.", "Checking the time."),
        ("gemma", "So<|channel>thought\nHm." + FORMATS["gemma"].clock, "So"),
    ],
)
def test_a_call_may_have_around_it_what_its_models_write(model_for, name, text, prose):
    request = request_of(model := model_for(FORMATS[name].template), TOOLS)
    assert outcome_of(model, request, text) == "TOOL_CALLS"
    reading = read(request, text)
    assert (reading.calls, reading.text("PROSE")) == ([("clock", {})], prose)


def test_only_what_may_become_a_tag_is_held_back(request_for):
    splitter = request_for(QWEN).splitter()
    assert splitter.add("So\n<tool") == [Piece(Kind.PROSE, "So")]
    assert splitter.add("s") == [Piece(Kind.PROSE, "\n<tools")]
