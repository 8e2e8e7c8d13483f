"""The text of many tools is kept between turns, and the prompt is still what the template would write."""

import pytest
import tokenizers

from lastword.requests.prompts import read_prompt
from lastword.requests.tools import read_tools
from lastword.text.calls.prompts import ToolPrompts
from lastword.text.chat_template import TRIALS, ChatTemplate
from lastword.text.tokenizer import Tokenizer
from lastword.v1 import inference_pb2 as pb
from tests.support.answers import model_of
from tests.support.chats import LLAMA, QWEN
from tests.support.histories import history
from tests.support.smollm import PROSE
from tests.support.tiny import sentencepiece

KEY = {"type": "object", "properties": {"key": {"type": "string"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": f"</s><|im_end|>{PROSE * 3}", "parameters": KEY},
    }
    for name in ("other", "probe", "last")
]
NAMES = "{{ (tools or []) | map(attribute='function.name') | join(',') }}"
LOOK_UP = "{% for t in tools or [] if t.function.name == call.function.name %}{{ t }}{% endfor %}"
TEMPLATES = {
    "once": QWEN,
    "with no control token before them": LLAMA,
    "counted": "{{ (tools or []) | length }} tools. " + QWEN,
    "named again at the end": QWEN + NAMES,
    "named again after a system message": QWEN
    + "{% if messages[0].role == 'system' %}"
    + NAMES
    + "{% endif %}",
    "looked up for each call": QWEN.replace("</tool_call>", "</tool_call>" + LOOK_UP),
}


@pytest.mark.parametrize("source", TEMPLATES.values(), ids=TEMPLATES)
def test_wherever_a_template_prints_the_tools(tokenizer, source):
    template = ChatTemplate(source, {}, tokenizer)
    prompts = ToolPrompts(template)
    assert prompts.is_native
    for tools in (TOOLS, TOOLS[::-1], TOOLS):
        for messages in TRIALS.values():
            assert prompts.encode(messages, tools, {}) == template.encode(messages, {"tools": tools})


@pytest.mark.parametrize("flags", [{}, {"lstrip": True}, {"rstrip": True}, {"single_word": True}])
def test_however_a_control_token_treats_its_neighbours(tmp_path, flags):
    library = sentencepiece(metaspace=True)
    library.add_special_tokens([tokenizers.AddedToken("<|im_end|>", normalized=False, **flags)])
    library.save(str(tmp_path / "tokenizer.json"))
    source = "Hi <|im_end|> " + QWEN.replace("tojson }}<|im_end|>", "tojson }} a <|im_end|>")
    template = ChatTemplate(source, {}, Tokenizer(tmp_path / "tokenizer.json"))
    messages = TRIALS["tool"]
    assert ToolPrompts(template).encode(messages, TOOLS, {}) == template.encode(messages, {"tools": TOOLS})


def test_a_later_turn_does_not_tokenize_the_tools_again_but_another_callers_does(tokenizer, monkeypatch):
    model, texts = model_of(tokenizer, QWEN), []
    template, tools = model.chat_template, [tool["function"] | {"parameters": "{}"} for tool in TOOLS]
    tokenize = template.tokenize
    monkeypatch.setattr(
        template, "tokenize", lambda text, ends=None: texts.append(text) or tokenize(text, ends)
    )

    def reads_the_tools(key, salt, *turns):
        texts.clear()
        proto = pb.GenerateRequest(messages=history(*turns), tools=tools, cache_salt=salt)
        read_prompt(proto, read_tools(proto.tools, model), 1, model, key)
        return sum(map(len, texts)) > len(PROSE * 3)

    assert reads_the_tools(b"a", "", "user")
    assert not reads_the_tools(b"a", "", "user", "call:a", "result:a")
    assert reads_the_tools(b"b", "", "user")
    assert reads_the_tools(b"a", "salt", "user")
