"""No message's text is lost, whatever the template. tests/interop tries some hundreds of real ones."""

import pytest

from lastword.core.errors import Refusal
from lastword.text.chat_template import ChatTemplate
from lastword.text.lossless import render_whole

TURN = "[{{ m.role }}]{{ m.content }}"
EACH = "{% for m in messages %}" + TURN + "{% endfor %}"
FIRST_SYSTEM = (
    "{% for m in messages if m.role != 'system' or m is sameas messages[0] %}" + TURN + "{% endfor %}"
)
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}"
ALTERNATING = (
    "{% for m in messages %}{{ raise_exception('alternate') if m.role != loop.cycle('user', 'assistant') }}"
    + TURN
    + "{% endfor %}"
)
PARTS = "{% for m in messages %}[{{ m.role }}]{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}"
CALLS_OR_TEXT = (
    "{% for m in messages %}[{{ m.role }}]"
    + "{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}{% endfor %}"
)
CALL = {"function": {"name": "call", "arguments": {}}}


def conversation(roles):
    names = {"s": "system", "u": "user", "a": "assistant", "c": "assistant"}
    return [
        {"role": names[letter], "content": str(index)} | ({"tool_calls": [CALL]} if letter == "c" else {})
        for index, letter in enumerate(roles)
    ]


@pytest.mark.parametrize(
    ("source", "roles", "prompt"),
    [
        (EACH, "ssuus", "[system]0[system]1[user]2[user]3[system]4"),
        (FIRST_SYSTEM, "ssu", "[system]0\n\n1[user]2"),
        (FIRST_SYSTEM, "suasu", "[system]0[user]1[assistant]2[user]3[user]4"),
        (NO_SYSTEM, "ssu", "[user]0\n\n1\n\n2"),
        (ALTERNATING, "suuaau", "[user]0\n\n1\n\n2[assistant]3\n\n4[user]5"),
        (ALTERNATING, "au", "[user][assistant]0[user]1"),
        (PARTS, "sua", "[system]0[user]1[assistant]2"),
        (CALLS_OR_TEXT, "uc", "[user]0[assistant]1[assistant]call"),
    ],
)
def test_a_conversation_is_rearranged_only_as_far_as_it_must_be(tokenizer, source, roles, prompt):
    assert render_whole(ChatTemplate(source, {}, tokenizer), conversation(roles), {}) == prompt


def test_a_text_is_not_taken_for_shown_because_another_is_the_same(tokenizer):
    messages = [{"role": role, "content": "Hi"} for role in ("system", "user")]
    assert render_whole(ChatTemplate(NO_SYSTEM, {}, tokenizer), messages, {}) == "[user]Hi\n\nHi"


def test_a_template_may_change_a_text_or_cut_a_thought_from_it(tokenizer):
    template = ChatTemplate("{{ messages[0].content.split('</think>')[-1] | upper | tojson }}", {}, tokenizer)
    assert render_whole(template, [{"role": "user", "content": 'hm</think>a"'}], {}) == '"A\\""'


def test_a_conversation_that_cannot_be_shown_whole_is_refused(tokenizer):
    with pytest.raises(Refusal, match="would leave out the user message '0'"):
        render_whole(ChatTemplate("{{ messages[-1].content }}", {}, tokenizer), conversation("uau"), {})
