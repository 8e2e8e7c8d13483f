"""Where a continued message leaves the prompt and the answer. tests/interop compares with transformers."""

import pytest

from lastword.core.errors import Refusal
from tests.support.answers import outcome_of, read, request_of
from tests.support.chats import CLOCK, QWEN, SMOLLM, hermes
from tests.support.formats import FORMATS

HI = {"role": "user", "content": "Hi"}
OPENING = QWEN.replace(
    "{{ message.content }}", "{{ '<think>' if message.role != 'user' }}{{ message.content }}"
)


def continued(model, last, **fields):
    messages = [HI, {"role": "assistant"} | last]
    return request_of(model, **{"messages": messages, "continue_final_message": True} | fields)


@pytest.mark.parametrize(
    ("template", "last", "ending"),
    [
        (QWEN, {"content": "Hi \n"}, "assistant\nHi \n"),
        (QWEN.replace("message.content", "message.content | trim"), {"content": "Hi \n"}, "assistant\nHi"),
        (QWEN, {}, "Hi<|im_end|>\n<|im_start|>assistant\n"),
        (QWEN, {"reasoning": "So"}, "assistant\n<think>\nSo"),
        (QWEN, {"reasoning": "So", "content": "It"}, "assistant\n<think>\nSo\n</think>\n\nIt"),
    ],
)
def test_the_prompt_stops_where_the_message_does(model_with, template, last, ending):
    model = model_with(template)
    assert model.tokenizer.decode(continued(model, last).prompt).endswith(ending)


@pytest.mark.parametrize(
    ("template", "last", "reasoning"),
    [
        (QWEN, {"reasoning": "So"}, "<think>a"),
        (QWEN, {"content": "\n<think>So"}, "<think>a"),
        (OPENING, {"content": "So " * 30}, "<think>a"),
        (QWEN, {}, "a"),
        (QWEN, {"content": "<think>So</think>It"}, ""),
        (QWEN, {"content": "The tag is <think>"}, ""),
        (QWEN, {"reasoning": "So", "content": "It"}, ""),
    ],
)
def test_a_thought_that_was_left_open_goes_on(model_with, template, last, reasoning):
    request = continued(model_with(template), last)
    assert read(request, "<think>a</think>b").text("REASONING") == reasoning


def test_calls_may_follow_the_words_and_a_schema_the_thought(model_with):
    model = model_with(QWEN)
    request = continued(model, {"content": "Let me"}, tools=[CLOCK])
    assert outcome_of(model, request, f" see.\n{hermes('clock', {})}") == "TOOL_CALLS"
    request = continued(model, {"reasoning": "So"}, json_schema='{"const": 7}')
    assert outcome_of(model, request, " seven.</think>\n\n7") == "CONSTRAINT_COMPLETE"


@pytest.mark.parametrize(
    ("template", "last", "fields", "field"),
    [
        (QWEN, {"role": "user"}, {}, "continue_final_message"),
        (QWEN, {}, {"messages": [], "prompt": "Hi"}, "continue_final_message"),
        (QWEN, {}, {"add_generation_prompt": True}, "add_generation_prompt"),
        (QWEN, {"tool_calls": [{"name": "clock"}]}, {}, "continue_final_message"),
        (QWEN, {"content": '<tool_call>\n{"name": "'}, {"tools": [CLOCK]}, "continue_final_message"),
        (QWEN, {"content": '{"a":'}, {"json_schema": "{}"}, "json_schema"),
        (QWEN, {"reasoning": "So"}, {"reasoning_effort": "none"}, "continue_final_message"),
        (QWEN, {"content": "<think>So"}, {"reasoning_effort": "none"}, "reasoning_effort"),
        (SMOLLM, {"reasoning": "So"}, {}, "continue_final_message"),
        (
            FORMATS["harmony"].template,
            {"content": "It"},
            {"tools": [CLOCK], "tool_choice": "required"},
            "tool_choice",
        ),
    ],
)
def test_what_cannot_be_continued_is_refused(model_with, template, last, fields, field):
    with pytest.raises(Refusal) as caught:
        continued(model_with(template), last, **fields)
    assert caught.value.field == field
