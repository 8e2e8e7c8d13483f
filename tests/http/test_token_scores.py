"""Each token's scores, as llama.cpp's `n_probs` and OpenAI's `logprobs` give them for a completion."""

import pytest

from tests.support.gateway import EOS, scripted_body
from tests.support.scripted import script
from tests.support.smollm import IM_START

TEXT, COMPLETION = "/v1/completions", "/completion"


def test_n_probs_streams_each_token_in_an_event_with_its_own_text(gateway):
    script = f"\N{OWL}Hello world{' apple' * 30}{EOS}"
    *events, _ = gateway.events(COMPLETION, scripted_body(COMPLETION, script, n_probs=1))
    assert [event["content"] for event in events] == ["", "", "\N{OWL}", "Hello", " world", *[" apple"] * 30]
    for count, event in enumerate(events, start=1):
        [record] = event["completion_probabilities"]
        assert (event["tokens"], event["tokens_predicted"]) == ([record["id"]], count)


def test_n_probs_loses_no_text_that_was_held_back(gateway):
    body = scripted_body(
        COMPLETION, "Hello world\N{OWL}", n_probs=1, max_tokens=3, stop=[" world peace"], stream=True
    )
    assert gateway.answer(COMPLETION, body).text == "Hello world\N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize("stream", [False, True])
def test_offsets_count_the_characters_of_the_text(gateway, stream):
    body = scripted_body(TEXT, f"\N{OWL} is<|im_start|> my world{EOS}", logprobs=0)
    chunks = gateway.events(TEXT, body)[:-2] if stream else [gateway.ok(TEXT, body)]
    offsets = [offset for chunk in chunks for offset in chunk["choices"][0]["logprobs"]["text_offset"]]
    assert offsets == [0, 0, 0, 1, 4, 4, 7]


@pytest.mark.parametrize(("count", "tokens"), [(0, ["Hello"]), (1, [" world", "Hello"])])
def test_the_drawn_token_is_among_the_alternatives(gateway, count, tokens):
    body = scripted_body(TEXT, " world", max_tokens=1, logprobs=count, logit_bias={" world": False})
    [top] = gateway.ok(TEXT, body)["choices"][0]["logprobs"]["top_logprobs"]
    assert list(top) == tokens


def test_a_hidden_token_is_among_the_alternatives_once(gateway):
    body = {"model": "model", "prompt": script(IM_START), "max_tokens": 1, "logprobs": 1}
    [top] = gateway.ok(TEXT, body)["choices"][0]["logprobs"]["top_logprobs"]
    assert list(top) == [""]
