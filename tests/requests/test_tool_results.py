"""The order in which a template sees calls and their results, which is all that most models pair them by."""

import random

import pytest

from lastword.requests.conversation import Conversation
from lastword.v1 import inference_pb2 as pb
from tests.support.answers import model_of
from tests.support.chats import QWEN


def calls(*written):
    """Each is `id:tool:argument`."""
    parts = (call.split(":") for call in written)
    made = [
        {"id": call_id, "name": name, "arguments": f'{{"a": "#{item}#"}}'} for call_id, name, item in parts
    ]
    return {"role": "assistant", "tool_calls": made}


def results(*written):
    """Each is `id:tool:content`."""
    parts = (result.split(":") for result in written)
    return [
        {"role": "tool", "tool_call_id": key, "name": name, "content": f"#{text}#"}
        for key, name, text in parts
    ]


@pytest.fixture(scope="module")
def shown(tokenizer):
    model = model_of(tokenizer, QWEN)

    def shown(*messages):
        prompt = Conversation(pb.TokenizeRequest(messages=messages), [], model).encode()
        return " ".join(tokenizer.decode(prompt).split("#")[1::2])

    return shown


@pytest.mark.parametrize(
    ("made", "given", "expected"),
    [
        (["1:f:nails", "2:f:bolts"], ["2::7", "1::300"], "nails bolts 300 7"),
        (["1:f:nails", "2:f:bolts"], ["2::7", "::300"], "nails bolts 300 7"),
        (["1:f:nails", "2:g:bolts"], [":g:7", ":f:300"], "nails bolts 300 7"),
        ([":f:nails", ":g:bolts"], [":g:7", ":f:300"], "nails bolts 300 7"),
        ([":f:nails", ":g:bolts"], ["g::7", "f::300"], "nails bolts 300 7"),
        ([":f:nails", ":f:bolts"], [":f:300", ":f:7"], "nails bolts 300 7"),
        ([":f:nails", ":f:bolts"], ["x::300", "y::7"], "nails bolts 300 7"),
        (["0:f:nails", "0:f:bolts"], ["0::300", "0::7"], "nails bolts 300 7"),
        (["0:f:nails", "0:g:bolts"], ["0:g:7", "0:f:300"], "nails bolts 300 7"),
        (["1:f:nails", "2:f:bolts"], ["2::7"], "bolts nails 7"),
        (["1:f:nails", "2:f:bolts"], ["1::300", "1::more", "2::7"], "nails bolts 300 7 more"),
    ],
)
def test_the_nth_result_answers_the_nth_call(shown, made, given, expected):
    assert shown(calls(*made), *results(*given)) == expected


def test_ids_count_only_within_their_round(shown):
    first = [calls("0:f:a", "1:f:b"), *results("1::B", "0::A")]
    second = [
        calls("1:f:c"),
        calls("0:f:d"),
        *results("0::D"),
        {"role": "user", "content": "#wait#"},
        *results("1::C"),
    ]
    assert shown(*results("9::old"), *first, *second) == "old a b A B c d C wait D"


def test_results_that_come_turns_later_still_find_their_calls(shown):
    made = calls("1:f:nails", "2:f:bolts")
    waiting = [{"role": "user", "content": "Any news?"}, {"role": "assistant", "content": "Not yet."}]
    assert shown(made, *waiting, *results("2::7", "1::300")) == "nails bolts 300 7"
    assert shown(made, *waiting, *results("2::7")) == "bolts nails 7"
    later = [calls("3:f:screws"), *results("1::300")]
    assert shown(made, *results("2::7"), *later) == "bolts nails 7 screws 300"


@pytest.mark.parametrize(("stray", "name"), [("3::7", ""), ("1::7", ""), (":h:7", " h")])
def test_a_result_that_would_pass_for_another_calls_is_told_in_words(tokenizer, stray, name):
    messages = [calls("1:f:nails", "2:f:bolts"), *results("1::300", stray)]
    prompt = Conversation(pb.TokenizeRequest(messages=messages), [], model_of(tokenizer, QWEN)).encode()
    assert f"tool\n#300#<|im_end|>\n<|im_start|>user\nThe tool{name} returned: #7#" in tokenizer.decode(
        prompt
    )


def test_any_results_in_any_order_stand_where_their_calls_do(shown):
    rng = random.Random(0)
    for _ in range(50):
        count = rng.randint(1, 6)
        answered = rng.sample(range(count), rng.randint(1, count))
        made = calls(*(f"c{n}:{rng.choice('fg')}:{n}" for n in range(count)))
        words = shown(made, *results(*(f"c{n}::{n}" for n in answered))).split()
        assert words[: len(answered)] == words[count:] == [str(n) for n in sorted(answered)]
