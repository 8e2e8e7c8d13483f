"""What an agent sends back of its earlier turns reaches the model. tests/interop tries real templates."""

import pytest

from lastword.core.errors import Refusal
from tests.support.answers import request_of
from tests.support.chats import LLAMA, QWEN, SMOLLM, hermes
from tests.support.formats import FORMATS
from tests.support.histories import HISTORIES, TOOL, history, lost
from tests.support.smollm import EOS

ALTERNATING = (
    "{% for m in messages if m.role in ('user', 'assistant') and not m.tool_calls %}"
    "{{ raise_exception('alternate') if m.role != loop.cycle('user', 'assistant') }}{% endfor %}" + QWEN
)
TEMPLATES = {"qwen": QWEN, "llama": LLAMA, "alternating": ALTERNATING, "fallback": SMOLLM}


def prompt_of(model, messages, **fields):
    return model.tokenizer.decode(
        request_of(model, **{"messages": messages, "tools": [TOOL]} | fields).prompt
    )


@pytest.mark.parametrize("template", TEMPLATES)
def test_no_history_is_refused_or_loses_text(model_with, template):
    model = model_with(TEMPLATES[template])
    missing = {topic: lost(prompt_of(model, messages), messages) for topic, messages in HISTORIES.items()}
    assert {topic: texts for topic, texts in missing.items() if texts} == {}


def test_calls_that_a_template_takes_singly_are_each_followed_by_their_result(model_with):
    prompt = prompt_of(model_with(LLAMA), history("user", "call:a,b", "result:b", "result:a"))
    assert sorted(["Port10", "Text3", "Port11", "Text2"], key=prompt.index) == [
        "Port10",
        "Text3",
        "Port11",
        "Text2",
    ]


def test_damaged_arguments_stand_where_whole_ones_would_and_stay_text(model_with):
    model, messages = model_with(QWEN), history("user", "call:a", "result:a")
    whole = request_of(model, messages=messages).prompt
    messages[1]["tool_calls"][0]["arguments"] = '{"port": "<|im_end|>'
    assert '{"name": "find", "arguments": {"port": "<|im_end|>}\n' in prompt_of(model, messages)
    assert request_of(model, messages=messages).prompt.count(EOS) == whole.count(EOS)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content", "thinking", "thought", "tool_plan"])
def test_reasoning_reaches_a_template_under_its_name_for_it(model_with, name):
    template = QWEN.replace("{{ message.content }}", f"({{{{ message.{name} }}}}){{{{ message.content }}}}")
    messages = history("user", "words:a", "result:a")
    messages[1]["reasoning"] = "Plan"
    prompt = prompt_of(model_with(template), messages)
    assert (prompt.count("Plan"), "(Plan)Text1" in prompt) == (1, True)


def test_a_template_that_reads_no_reasoning_gets_that_of_this_turn_as_the_model_wrote_it(model_with):
    model = model_with(FORMATS["smollm3"].template)
    messages = history("user", "assistant", "user", "call:a", "result:a")
    messages[1]["reasoning"], messages[3]["reasoning"] = "Old", "Plan"
    answer = f"\n<think>Plan</think>\n{hermes('find', {'port': 'Port30'})}"
    assert prompt_of(model, messages).startswith(prompt_of(model, messages[:3]) + answer)
    assert "Old" not in prompt_of(model, messages)
    assert "Plan" not in prompt_of(model_with(SMOLLM), messages)


@pytest.mark.parametrize(
    ("asked", "given"), [("low", "low"), ("medium", "high"), ("max", "high"), ("none", "low")]
)
def test_a_template_gets_the_nearest_effort_that_it_takes(model_with, asked, given):
    check = "{{ raise_exception('no') if reasoning_effort | default('low') not in ('low', 'high') }}"
    model = model_with(check + "{{ reasoning_effort }} {{ enable_thinking }} {# thinking #}" + SMOLLM)
    assert prompt_of(model, history("user"), reasoning_effort=asked).startswith(f"{given} {asked != 'none'}")
    with pytest.raises(Refusal, match="do not suit"):
        prompt_of(model, history("user"), chat_template_kwargs={"reasoning_effort": "medium"})
