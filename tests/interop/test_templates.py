"""Real chat templates give the prompts that transformers gives, and no message's text is ever lost.

We differ on purpose in four ways:

- Where transformers' prompt lacks a message's text, or the template refuses, we rearrange the conversation.
- A template that wants a message as a list of parts gets one, as it would from transformers' processors.
- Tools are put into the messages for a template whose calls we cannot read.
- Calls are written into the messages for a template that leaves them out.
"""

import json
import re

import pytest

from lastword.core.errors import Refusal
from lastword.text.calls.prompts import ToolPrompts
from lastword.text.chat_template import read_chat_template
from lastword.text.tokenizer import Tokenizer
from tests.interop.published import chat_templates
from tests.interop.tools import run, torch_python
from tests.support.tiny import sentencepiece

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Gives the <weather> & more, in Zürich too.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "A city."}},
            "required": ["city"],
        },
    },
}


def conversation(*roles):
    """Each text has a word such as Text3, by which it is found in a prompt."""
    messages, call_id = [], None
    for index, role in enumerate(roles):
        message = {"role": role, "content": f' Text{index} <é> "猫"\n\tend '}
        if role in ("call", "words and call"):
            call_id = f"call{index:05}"
            function = {"name": "weather", "arguments": {"city": f"City{index}, Zürich"}}
            calls = [{"id": call_id, "type": "function", "function": function}]
            content = "" if role == "call" else message["content"]
            message = {"role": "assistant", "content": content, "tool_calls": calls}
        if role == "tool":
            message |= {"tool_call_id": call_id, "name": "weather"}
        messages.append(message)
    return {"messages": messages, "tools": [WEATHER] if call_id else [], "variables": {}}


CONVERSATIONS = {
    "a question": conversation("user"),
    "a system message": conversation("system", "user"),
    "several turns": conversation("system", "user", "assistant", "user", "assistant", "user"),
    "no thinking": conversation("user", "assistant", "user") | {"variables": {"enable_thinking": False}},
    "two system messages": conversation("system", "system", "user"),
    "a later system message": conversation("system", "user", "assistant", "system", "user"),
    "a system message last": conversation("user", "system"),
    "a system message alone": conversation("system"),
    "two questions": conversation("user", "user"),
    "two answers": conversation("user", "assistant", "assistant", "user"),
    "a greeting": conversation("system", "assistant", "user"),
    "tools": conversation("system", "user") | {"tools": [WEATHER]},
    "tools and two system messages": conversation("system", "system", "user") | {"tools": [WEATHER]},
    "a call": conversation("user", "call", "tool"),
    "words with a call": conversation("system", "user", "words and call", "tool", "assistant", "user"),
    "a question after a result": conversation("user", "call", "tool", "user"),
}

MAY_REFUSE = {
    "-tts$|-ASR$|translategemma": "It is not for chat, and takes one text or fields of its own.",
    "-tool_use$": "It is a model's second template, for requests with tools.",
    "firefunction": "It needs chat_template_kwargs of its own.",
    "K2-Horizon": "It needs each earlier answer's reasoning.",
}
"""Even these may refuse only what transformers fails on too."""

REFERENCE = """
import json, sys, transformers
job, found = json.load(sys.stdin), {}
render = transformers.AutoTokenizer.from_pretrained(".").apply_chat_template
for name, (template, roles_in_parts) in job["templates"].items():
    found[name] = {}
    for topic, given in job["conversations"].items():
        messages = [
            each | {"content": [{"type": "text", "text": each["content"]}]}
            if each["role"] in roles_in_parts
            else each
            for each in given["messages"]
        ]
        options = {"chat_template": template, "add_generation_prompt": True, "return_dict": False}
        try:
            found[name][topic] = render(messages, given["tools"] or None, **options, **given["variables"])
        except Exception:
            found[name][topic] = []
json.dump(found, sys.stdout)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a tokenizer that spells every text."""
    folder = tmp_path_factory.mktemp("templates")
    sentencepiece(metaspace=True).save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def without_clock(template):
    """So that midnight cannot come between two renderings."""
    return re.sub(r"""strftime_now\((['"]).*?\1\)""", "'2026-01-02'", template)


def lost(prompt, messages, tools):
    wanted = re.findall(r"(?:Text|City)\d+", json.dumps(messages)) + ["weather"] * bool(tools)
    return [word for word in wanted if word not in prompt]


def faults_of(name, template, tokenizer, reference):
    prompts = ToolPrompts(template)
    for topic, given in CONVERSATIONS.items():
        messages, tools, variables = given.values()
        theirs = reference[topic]
        they_succeed = not lost(tokenizer.decode(theirs), messages, tools)
        is_comparable = they_succeed and (prompts.is_native or not tools)
        try:
            ids = prompts.encode(messages, tools, variables)
        except Refusal as refusal:
            if is_comparable or not re.search("|".join(MAY_REFUSE), name):
                yield f"{topic}: {refusal}"
            continue
        if missing := lost(tokenizer.decode(ids), messages, tools):
            yield f"{topic}: lost {missing}"
        if is_comparable and ids != theirs:
            yield f"{topic}: {tokenizer.decode(ids)!r} is not {tokenizer.decode(theirs)!r}"


def test_every_template_over_every_conversation(folder):
    tokenizer, templates = Tokenizer(folder / "tokenizer.json"), {}
    for name, path in chat_templates().items():
        (folder / "chat_template.jinja").write_text(without_clock(path.read_text()))
        templates[name] = read_chat_template(folder, tokenizer)
    assert len(templates) > 250

    sources = {name: (template.source, template.roles_in_parts) for name, template in templates.items()}
    job = json.dumps({"templates": sources, "conversations": CONVERSATIONS})
    reference = json.loads(run(torch_python(), "-c", REFERENCE, input=job, cwd=folder))
    faults = {
        name: list(faults_of(name, each, tokenizer, reference[name])) for name, each in templates.items()
    }
    assert {name: found for name, found in faults.items() if found} == {}
