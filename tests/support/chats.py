"""Scripted models whose templates and tokens are those of the families that call tools, think or infill.

Each template ends by writing the variable `script` as the scripted model's orders, with `«` for `<` and `⟦`
for `[`, since a variable cannot spell a control token.
"""

import json

from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.smollm import smollm_file

_ORDERS = """{% if script is defined %}{% filter replace("«", "<") | replace("⟦", "[") %}\
<repo_name>{{ script }}<|im_end|><reponame>{{ already }}{% endfilter %}{% endif %}"""
_MASKED = str.maketrans("<[", "«⟦")

QWEN = """{% if tools %}<|im_start|>system
Tools, for a <tool_call> after any <think>: {{ tools | tojson }}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
LLAMA = """{% for tool in tools or [] %}{{ tool | tojson(indent=4) }}{% endfor %}\
{% for message in messages %}<|im_start|>{{ message.role }}
{% if "tool_calls" in message %}{% set call = message.tool_calls[0].function %}\
{"name": "{{ call.name }}", "parameters": {{ call.arguments | tojson }}}\
{% else %}{{ message.content }}{% endif %}<|im_end|>{% endfor %}"""
SMOLLM = json.loads(smollm_file("tokenizer_config.json").read_text())["chat_template"]

_TAGS = ("<tool_call>", "</tool_call>", "<think>", "</think>")
FIM_PREFIX, FIM_SUFFIX, FIM_MIDDLE, FIM_PAD = range(10, 14)
SHORT_CONTEXT = 64

WEATHER = {
    "name": "weather",
    "description": "Gives the current weather in a city.",
    "parameters": json.dumps(
        {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    ),
}
CLOCK = {"name": "clock", "description": "Tells the time."}


def write_chat_models(root):
    """`qwen` has added tokens for its tags, `qwen_special` and `llama` control tokens, `fallback` none."""
    write_chat_model(root / "qwen", QWEN, _TAGS, special=False)
    write_chat_model(root / "qwen_special", QWEN, _TAGS, can_speculate=True)
    write_chat_model(root / "llama", LLAMA, ["<|python_tag|>"])
    write_chat_model(root / "fallback", SMOLLM)
    write_chat_model(
        root / "short", SMOLLM, ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>")
    )
    write_config(root / "short", context_length=SHORT_CONTEXT)


def write_chat_model(folder, template, tokens=(), special=True, **behaviour):
    """`tokens` take the places of SmolLM2's unused control tokens, from id 10 on."""
    tokenizer = json.loads(smollm_file("tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for added, content in zip(tokenizer["added_tokens"][10:], tokens, strict=False):
        vocabulary[content] = vocabulary.pop(added["content"])
        added |= {"content": content, "special": special}
    files = {"tokenizer.json": tokenizer, "tokenizer_config.json": {"chat_template": template + _ORDERS}}
    write_scripted_version(folder / "1", files=files, **behaviour)


def chat(model, says, *, already="", **fields):
    """A request to which the model wants to answer `says`, of which the prompt ends with `already`."""
    variables = {"script": says.translate(_MASKED), "already": already.translate(_MASKED)}
    request = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 120}
    return request | {"chat_template_kwargs": variables} | fields


def hermes(name, arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def llama(name, arguments):
    return json.dumps({"name": name, "parameters": arguments}, ensure_ascii=False)
