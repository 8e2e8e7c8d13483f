"""The gRPC fields that the HTTP dialects need, and that each survives a resume."""

import pytest

from tests.support.chats import chat
from tests.support.resuming import outcome, resumed
from tests.support.scripted import script
from tests.support.smollm import HELLO, WORLD

START, EOS = 1, 2
HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, "Hello<|im_start|> world"),
        ({"skip_special_tokens": True, "stop": [" world peace"]}, "Hello world"),
        ({"skip_special_tokens": True, "stop": ["o w"]}, "Hell"),
        ({"suppress_eos": True, "stop_token_ids": [EOS]}, "Hello<|im_start|> worldHello"),
    ],
)
def test_hidden_and_suppressed_tokens_are_so_after_a_resume_too(scripted, fields, text):
    fields |= {"model": "model", "prompt_token_ids": script(HELLO, START, WORLD, EOS), "max_tokens": 4}
    whole = scripted.generate(**fields)
    assert whole.text == text
    for count in range(1, len(whole.ids) + 1):
        assert outcome(resumed(scripted, fields, whole.started, whole.ids[:count], "Hell")) == outcome(whole)


def test_skipping_control_tokens_spares_the_tags_of_a_thought(chats):
    says = "<think>Hmm</think>\n\nHello<|im_start|> world"
    answer = chats.generate(**chat("qwen_special", says, skip_special_tokens=True))
    assert [piece for piece in answer.pieces if piece[0] != "MARKUP"] == [
        ("REASONING", "Hmm"),
        ("PROSE", "Hello world"),
    ]


def test_documents_that_the_template_would_leave_out_are_refused(chats):
    variables = {"documents": [{"text": "Owls roost."}]}
    assert chats.refusal(model="fallback", messages=HI, chat_template_kwargs=variables).field == "documents"


def test_an_effort_of_none_keeps_a_model_from_beginning_a_thought(chats):
    answer = chats.generate(**chat("qwen", "<think> world", reasoning_effort="none"))
    assert answer.pieces == [("PROSE", "Hello world")]


def test_an_effort_of_none_closes_a_thought_that_the_template_opens(chats):
    fields = chat("qwen", "", already="<think>\n")
    del fields["max_tokens"]
    prompt = chats.text_of(model="qwen", token_ids=chats.prompt_ids(**fields, reasoning_effort="none"))
    assert prompt.endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("reasoning_effort", {"prompt": "Hi", "reasoning_effort": "none"}),
        ("chat_template_kwargs_json", {"messages": HI, "chat_template_kwargs_json": "[]"}),
        ("chat_template_kwargs_json", {"messages": HI, "chat_template_kwargs_json": '{"messages": []}'}),
        (
            "chat_template_kwargs_json",
            {"messages": HI, "chat_template_kwargs_json": "{}", "chat_template_kwargs": {"a": 1}},
        ),
        ("max_input_tokens", {"prompt": "Hi", "max_input_tokens": 5}),
        (
            "max_input_tokens",
            {"prompt": "Hi", "max_input_tokens": 5, "keep_tokens": 5, "overflow": "OVERFLOW_TRUNCATE"},
        ),
    ],
)
def test_a_field_that_cannot_take_effect_is_refused(scripted, field, fields):
    assert scripted.refusal(model="model", **fields).field == field
