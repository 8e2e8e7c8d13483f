import json
import re

import pytest

from lastword.text.calls.prompts import ToolPrompts
from lastword.text.chat_template import ChatTemplate, read_chat_template
from tests.support.chats import QWEN

PLAIN = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"
TOOLS = [{"type": "function", "function": {"name": "clock", "description": "Tells the time."}}]
CALL = {"function": {"name": "clock", "arguments": {}}}
MESSAGES = [
    {"role": "user", "content": "When?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL, CALL]},
    {"role": "tool", "content": "noon", "name": "clock"},
    {"role": "tool", "content": "midnight", "name": "clock"},
]


@pytest.mark.parametrize(
    ("source", "roles"),
    [
        ("{# tools, <tool_call> #}" + PLAIN, ["system", "user", "assistant", "user"]),
        ("[TOOLS]{{ tools }}{{ messages[1].tool_calls }}" + PLAIN, ["system", "user", "assistant", "user"]),
        (
            "{{ raise_exception('no') if messages[0].role == 'system' }}" + PLAIN,
            ["user", "assistant", "user"],
        ),
    ],
    ids=["only mentions tools", "writes calls in an unknown way", "has no system role"],
)
def test_the_model_sees_everything_whatever_its_template(tokenizer, source, roles):
    text = tokenizer.decode(ToolPrompts(ChatTemplate(source, {}, tokenizer)).encode(MESSAGES, TOOLS, {}))
    assert re.findall(r"\[([a-z]+)\]", text) == roles
    for part in ("Tells the time.", '{"name": "clock", "arguments": {}}', "noon", "midnight"):
        assert part in text


def test_a_second_template_for_tools_is_used_only_with_them(tokenizer, tmp_path):
    named = [{"name": "default", "template": PLAIN}, {"name": "tool_use", "template": QWEN}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    prompts = ToolPrompts(read_chat_template(tmp_path, tokenizer))
    assert "Tools, for a" in tokenizer.decode(prompts.encode(MESSAGES, TOOLS, {}))
    assert tokenizer.decode(prompts.encode(MESSAGES[:1], [], {})) == "[user]When?"
