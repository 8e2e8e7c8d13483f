"""OpenAI's `echo` with log-probabilities, and vLLM's `prompt_logprobs`."""

import pytest

from tests.support.gateway import EOS, raw, scripted_body
from tests.support.smollm import HELLO, OWL, WORLD

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
ECHO = {"model": "model", "echo": True, "logprobs": 1, "max_tokens": 0}
BROKEN = "\N{REPLACEMENT CHARACTER}"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def complete(gateway, request):
    """Gives each choice's text, the columns of its `logprobs` and its `prompt_logprobs`, joined."""

    def complete(**fields):
        body, choices = ECHO | fields, {}
        for event in gateway.events(TEXT, body)[:-1] if request.param else [gateway.ok(TEXT, body)]:
            for choice in event["choices"]:
                joined = choices.setdefault(choice["index"], {})
                own = {name: choice[name] for name in ("text", "prompt_logprobs") if name in choice}
                for name, part in (own | (choice["logprobs"] or {})).items():
                    joined[name] = joined[name] + part if name in joined else part
        return [choices[index] for index in range(len(choices))]

    return complete


def test_an_echo_lists_the_prompts_tokens_and_then_the_answers(complete):
    [choice] = complete(prompt="Hello worldHello", max_tokens=1, temperature=0)
    assert (choice["text"], choice["text_offset"]) == ("Hello worldHelloHello", [0, 5, 11, 16])
    assert choice["tokens"] == ["Hello", " world", "Hello", "Hello"]
    first, world, hello, _ = choice["token_logprobs"]
    assert (first, world, hello) == (None, pytest.approx(-30, abs=0.1), pytest.approx(0, abs=1e-6))
    assert choice["top_logprobs"][:3] == [None, {"Hello": hello, " world": world}, {"Hello": hello}]
    assert "prompt_logprobs" not in choice


def test_each_of_several_prompts_has_its_own_scores_in_each_copy(complete):
    choices = complete(prompt=[[HELLO, WORLD], [WORLD], "é world"], n=2)
    assert [choice["text"] for choice in choices] == [*["Hello world"] * 2, *[" world"] * 2, *["é world"] * 2]
    assert [choice["text_offset"] for choice in choices[::2]] == [[0, 5], [0], [0, 1]]
    assert choices[::2] == choices[1::2]


def test_an_answer_that_is_only_an_eos_still_has_the_token_that_scorers_drop(complete):
    [alone], [choice] = (complete(prompt=raw(EOS), max_tokens=count) for count in (0, 1))
    assert (choice["text"], choice["token_logprobs"][:-1]) == (raw(EOS), alone["token_logprobs"])
    assert choice["token_logprobs"][-1] == pytest.approx(0)


@pytest.mark.parametrize(
    ("fields", "text", "offsets"),
    [
        ({"prompt": "\N{OWL} world"}, "\N{OWL} world", [0, 0, 0, 1]),
        ({"prompt": [*OWL, WORLD]}, "\N{OWL} world", [0, 0, 0, 0, 1]),
        ({"prompt": [WORLD, *OWL[:2]], "max_tokens": 1}, f" world{BROKEN}Hello", [0, 6, 6, 7]),
        ({"prompt": ["Hello", WORLD]}, "Hello world", [0, 5]),
        ({"prompt": "Hello world", "model": "with_bos"}, "Hello world", [0, 0, 5]),
        ({"prompt": "Hello world", "model": "with_bos", "add_special_tokens": False}, "Hello world", [0, 5]),
        ({"prompt": "Hello world apple", "truncate_prompt_tokens": 2}, " world apple", [0, 6]),
    ],
    ids=["text", "ids", "half a character", "parts", "bos", "no bos", "truncated"],
)
def test_offsets_point_into_the_echoed_text(complete, fields, text, offsets):
    [choice] = complete(**fields)
    assert (choice["text"], choice["text_offset"]) == (text, offsets)


@pytest.mark.parametrize("prompt", ["Hello world", [HELLO, WORLD]], ids=["text", "ids"])
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_an_echo_needs_no_logprobs(complete, prompt, max_tokens):
    choices = complete(prompt=prompt, logprobs=None, max_tokens=max_tokens)
    assert choices == [{"text": "Hello world" + "Hello" * max_tokens}]


def test_a_part_of_a_character_does_not_pass_for_the_likelier_one_that_is_spelt_alike(complete):
    [choice] = complete(prompt=[raw("\N{OWL}"), OWL[1]])
    assert choice["token_logprobs"][-1] < -50
    assert choice["top_logprobs"][-1] == {BROKEN: pytest.approx(0)}


def test_prompt_logprobs_have_vllms_shape(complete):
    [choice] = complete(prompt=[HELLO, WORLD, HELLO], echo=False, logprobs=None, prompt_logprobs=1)
    hello = {"logprob": pytest.approx(0, abs=1e-6), "rank": 1, "decoded_token": "Hello"}
    world = {"logprob": pytest.approx(-30, abs=0.1), "rank": WORLD + 2, "decoded_token": " world"}
    scores = [None, {str(WORLD): world, str(HELLO): hello}, {str(HELLO): hello}]
    assert choice == {"text": "", "prompt_logprobs": scores}
    assert next(iter(choice["prompt_logprobs"][1])) == str(WORLD)


@pytest.mark.parametrize(("echoed", "ranked"), [(1, 3), (3, 1)])
def test_an_echo_and_prompt_logprobs_each_have_their_own_alternatives(complete, echoed, ranked):
    [choice] = complete(prompt=[HELLO, HELLO], logprobs=echoed, prompt_logprobs=ranked)
    assert (len(choice["top_logprobs"][1]), len(choice["prompt_logprobs"][1])) == (echoed, ranked)


def test_a_chat_has_its_prompts_scores_once_beside_the_choices(gateway):
    body = scripted_body(CHAT, f"Hi{EOS}", prompt_logprobs=0, n=2)
    reply = gateway.ok(CHAT, body)
    first, *scores = reply["prompt_logprobs"]
    assert (first, len(scores)) == (None, reply["usage"]["prompt_tokens"] - 1)
    assert "Hi<|im_end|>" in "".join(token["decoded_token"] for score in scores for token in score.values())
    chunks = gateway.events(CHAT, body)[:-1]
    assert [score for chunk in chunks for score in chunk.get("prompt_logprobs", [])] == [None, *scores]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"echo": False}, "max_tokens must be from 1"),
        ({"prompt_logprobs": -1}, "prompt_logprobs must be from 0 to 20"),
        ({"prompt_logprobs": True}, "prompt_logprobs must be a number"),
    ],
)
def test_a_bad_value_is_refused_by_name(gateway, fields, complaint):
    reply = gateway.fetch(TEXT, ECHO | {"prompt": "Hello"} | fields)
    assert (reply.status, reply.complaint[: len(complaint)]) == (400, complaint)
