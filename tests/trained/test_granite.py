"""granite-3.1-1b-a400m-instruct, which has experts and multipliers."""

import json
import re

import numpy as np
import pytest

from tests.support.decoders import mean_kl
from tests.support.server import finish
from tests.trained import kept
from tests.trained.chats import ERRANDS, WEATHER, assert_runs_a_tool_loop, serve
from tests.trained.texts import ids_of_texts, our_logits

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
EOS, MAX_TOKENS = 0, 32


def chat(*turns):
    """Without a system message the template writes today's date, and no reference could be kept."""
    said = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
    return [{"role": "system", "content": "You are a helpful assistant."}, *said]


CHATS = [
    chat("Why is the sky blue?"),
    chat("Write a Python function that reverses a string. Give only the code."),
    chat("Ich wohne in Köln.", "Eine schöne Stadt!", "An welchem Fluss wohne ich? Antworte in einem Satz."),
]


@pytest.fixture(scope="module")
def texts():
    return ids_of_texts(kept.checkpoint(GRANITE), 256)


@pytest.fixture(scope="module")
def reference(texts):
    return kept.from_transformers(GRANITE, texts=texts, chats=CHATS, max_tokens=MAX_TOKENS)


def test_at_fp32_the_greedy_answers_are_those_of_transformers(reference):
    expected = json.loads((reference / "answers.json").read_text())
    with serve(GRANITE, "fp32") as server:
        assert [server.prompt_ids(messages=chat) for chat in CHATS] == [one["prompt"] for one in expected]
        calls = [
            server.call(messages=chat, max_tokens=MAX_TOKENS, sampling={"temperature": 0}) for chat in CHATS
        ]
        answers = [*map(finish, calls)]
    assert [answer.text for answer in answers] == [one["text"] for one in expected]
    assert [answer.ids + [EOS] * (answer.reason == "EOS") for answer in answers] == [
        one["ids"] for one in expected
    ]


def divergences(name, logits, reference):
    """The mean KL from transformers on each text. With -s these are printed for the docs."""
    exact = np.load(reference / "logits.npz")
    found = {text: mean_kl(exact[text], logits[text]) for text in exact}
    print(f"\nKL of {name}:", ", ".join(f"{text} {value:.6f}" for text, value in found.items()))
    return found


def test_int8_is_as_close_to_transformers_as_q8_0(texts, reference, kernels):
    """Over all the texts, since on one the few tokens at which a router flips decide the mean."""
    theirs = divergences("Q8_0", kept.logits_of_q8_0(GRANITE, texts), reference)
    ours = divergences("int8", our_logits(GRANITE, "int8", texts, kernels), reference)
    assert np.mean([*ours.values()]) <= np.mean([*theirs.values()]) < 0.01


@pytest.mark.parametrize(("precision", "most_kl"), [("fp32", 0.0005), ("int4", 0.13)])
def test_other_precisions_stay_close_to_transformers(texts, reference, kernels, precision, most_kl):
    ours = divergences(precision, our_logits(GRANITE, precision, texts, kernels), reference)
    assert np.mean([*ours.values()]) <= most_kl


def test_an_answer_has_the_same_bits_alone_and_batched():
    """Each run has a new server, so that neither reads what the other cached."""
    settings = {"max_tokens": MAX_TOKENS, "logprobs": 3, "sampling": {"temperature": 0.8, "seed": 1}}
    with serve(GRANITE, "int8") as server:
        alone = [server.generate(messages=chat, **settings) for chat in CHATS]
    with serve(GRANITE, "int8") as server:
        calls = [server.call(messages=chat, **settings) for chat in CHATS]
        batched = [*map(finish, calls)]
    assert all(answer.started.reproducible and answer.logprobs for answer in alone)
    assert [answer.logprobs for answer in batched] == [answer.logprobs for answer in alone]


def test_it_runs_a_tool_loop_in_its_own_format():
    with serve(GRANITE, "int8") as server:
        for errand in ERRANDS:
            assert_runs_a_tool_loop(server, *errand)
        tools = [WEATHER | {"parameters": json.dumps(WEATHER["parameters"])}]
        request = {"messages": chat("How warm is it in Oslo?")[1:], "tools": tools}
        prompt = server.text_of(token_ids=server.prompt_ids(**request))
        answer = server.generate(**request, max_tokens=64, sampling={"temperature": 0})
    assert "<|start_of_role|>tools<|end_of_role|>" in prompt
    assert re.match(r"<\|?tool_call\|?>\[", answer.text)
    assert answer.calls == [("get_weather", {"city": "Oslo"})]
