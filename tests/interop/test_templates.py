"""Real chat templates give the prompts that transformers gives, and no message's text is ever lost.

We differ on purpose in these ways:

- Where transformers' prompt lacks a message's text, or the template refuses, we rearrange the conversation.
- A template that wants a message as a list of parts gets one, as it would from transformers' processors.
- Tools are put into the messages for a template whose calls we cannot read.
- Calls are written into the messages for a template that leaves them out. So are the thoughts of a tool loop.
"""

import dataclasses
import json
import re

import pytest

from lastword.core.errors import Refusal
from lastword.requests.tokenize import tokenize
from lastword.text.calls import tool_text
from lastword.text.chat_template import read_chat_template
from lastword.text.tokenizer import Tokenizer
from lastword.v1 import inference_pb2 as pb
from tests.interop.published import WITHOUT_THOUGHTS, chat_templates
from tests.interop.tools import run, torch_python
from tests.support import histories
from tests.support.answers import model_of
from tests.support.chats import hermes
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
        if role == "prefill":
            message = {"role": "assistant", "content": f"Text{index}, and \n"}
        if role == "tool":
            message |= {"tool_call_id": call_id, "name": "weather"}
        messages.append(message)
    return {"messages": messages, "tools": [WEATHER] if call_id else [], "variables": {}}


def continued(*roles, **last):
    given = conversation(*roles, "prefill")
    given["messages"][-1] |= last
    return given | {"variables": {"continue_final_message": True}}


def with_a_plan(given):
    given["messages"][1]["reasoning"] = "Plan1"
    return given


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
    "a plan": with_a_plan(conversation("user", "call", "tool")),
    "an old thought": with_a_plan(conversation("user", "assistant", "user")),
    "no new turn": conversation("user", "assistant") | {"variables": {"add_generation_prompt": False}},
    "a prefill": continued("system", "user", "assistant", "user"),
    "an empty prefill": continued("user", content=""),
    "a prefill after a result": continued("user", "call", "tool"),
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
        is_new = not given["variables"].get("continue_final_message")
        options = {"chat_template": template, "add_generation_prompt": is_new, "return_dict": False}
        try:
            found[name][topic] = render(messages, given["tools"] or None, **options | given["variables"])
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


@pytest.fixture(scope="module")
def models(folder):
    plain, found = model_of(Tokenizer(folder / "tokenizer.json"), ""), {}
    for name, path in chat_templates().items():
        (folder / "chat_template.jinja").write_text(without_clock(path.read_text()))
        found[name] = dataclasses.replace(plain, chat_template=read_chat_template(folder, plain.tokenizer))
    assert len(found) > 250
    return found


@pytest.fixture(scope="module")
def chat_models(models):
    """Less those for training, which are copies of others with marks in them."""
    return {name: models[name] for name in models if not re.search("|".join([*MAY_REFUSE, "training"]), name)}


def faults_of(name, model, reference):
    prompts, tokenizer = model.tool_prompts, model.tokenizer
    for topic, given in CONVERSATIONS.items():
        messages, tools, variables = given.values()
        theirs = reference[topic]
        they_succeed = theirs and not lost(tokenizer.decode(theirs), messages, tools)
        is_comparable = they_succeed and (prompts.is_native or not tools)
        try:
            ids = prompts.encode(messages, tools, variables, continues="continue_final_message" in variables)
        except Refusal as refusal:
            if is_comparable or not re.search("|".join(MAY_REFUSE), name):
                yield f"{topic}: {refusal}"
            continue
        if missing := lost(tokenizer.decode(ids), messages, tools):
            yield f"{topic}: lost {missing}"
        shows_more = (
            topic == "a plan" and "Plan1" in tokenizer.decode(ids) and "Plan1" not in tokenizer.decode(theirs)
        )
        if is_comparable and ids != theirs and not shows_more:
            yield f"{topic}: {tokenizer.decode(ids)!r} is not {tokenizer.decode(theirs)!r}"


def test_every_template_over_every_conversation(folder, models):
    templates = {name: model.chat_template for name, model in models.items()}
    sources = {name: (template.source, template.roles_in_parts) for name, template in templates.items()}
    job = json.dumps({"templates": sources, "conversations": CONVERSATIONS})
    reference = json.loads(run(torch_python(), "-c", REFERENCE, input=job, cwd=folder))
    faults = {name: list(faults_of(name, model, reference[name])) for name, model in models.items()}
    assert {name: found for name, found in faults.items() if found} == {}


def prompt_of(model, **fields):
    try:
        return model.tokenizer.decode(tokenize(pb.TokenizeRequest(**fields), model).token_ids)
    except Refusal as refusal:
        return f"REFUSED: {refusal}"


def test_histories_as_agents_send_them_lose_nothing(chat_models):
    faults = {
        (name, topic): prompt
        for name, model in chat_models.items()
        for topic, messages in histories.HISTORIES.items()
        if histories.lost(prompt := prompt_of(model, messages=messages, tools=[histories.TOOL]), messages)
    }
    assert faults == {}


def test_a_tool_loop_keeps_its_plan_once_in_every_format_that_has_thoughts(chat_models):
    messages = histories.history("user", "words:a,b", "result:a", "result:b", "call:c", "result:c")
    messages[1]["reasoning"], messages[4]["reasoning"] = "Plan1", "Plan4"
    counts = {}
    for name, model in chat_models.items():
        prompt = prompt_of(model, messages=messages, tools=[histories.TOOL], reasoning_effort="high")
        assert histories.lost(prompt, messages) == [], name
        thinks = model.tool_prompts.is_native and (model.tool_prompts.thought or re.search("gpt-?oss", name))
        if (thinks and name not in WITHOUT_THOUGHTS) or "Plan" in prompt:
            counts[name] = re.findall(r"Plan\d", prompt)
    assert len(counts) > 50
    for name, found in counts.items():
        keeps_only_the_last = re.search("Kimi-K2-Thinking|LFM2.5-VL|lfm2_2_5_(v4|vl_v2)", name)
        assert found == (["Plan4"] if keeps_only_the_last else ["Plan1", "Plan4"]), name


def test_qwen3s_next_prompt_extends_the_last_one_and_its_answer(chat_models):
    model, messages = chat_models["trl/qwen3"], histories.history("user", "words:a", "result:a")
    messages[1]["reasoning"] = "Plan"
    first, second = (
        prompt_of(model, messages=each, tools=[histories.TOOL]) for each in (messages[:1], messages)
    )
    assert second.startswith(
        f"{first}<think>\nPlan\n</think>\n\nText1.\n{hermes('find', {'port': 'Port10'})}"
    )


def test_no_template_refuses_a_level_of_effort(chat_models):
    question = histories.history("user")
    for name, model in chat_models.items():
        for effort in ("none", "minimal", "low", "medium", "high", "xhigh", "max"):
            assert "Text0" in prompt_of(model, messages=question, reasoning_effort=effort), (name, effort)
    for effort, shown in {"minimal": "low", "low": "low", "high": "xhigh"}.items():
        prompt = prompt_of(chat_models["trl/qwen3_8"], messages=question, reasoning_effort=effort)
        assert f"effort is set to {shown}." in prompt


def test_the_kept_text_of_many_tools_gives_the_prompt_that_rendering_them_would(chat_models, monkeypatch):
    tools = [histories.TOOL | {"name": name} for name in ("python", "find", "browser")]
    chats = [histories.history("user"), histories.HISTORIES["a question after a result"]]

    def prompts():
        return {
            name: [tokenize(pb.TokenizeRequest(messages=chat, tools=tools), model) for chat in chats]
            for name, model in chat_models.items()
        }

    rendered = prompts()
    monkeypatch.setattr(tool_text, "_FEW_CHARACTERS", 0)
    assert [name for name, kept in prompts().items() if kept != rendered[name]] == []
