"""For each format of calls: the least template that has it, its control tokens, and an answer in it."""

from dataclasses import dataclass

_TURNS = """{{ tools | tojson if tools }}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for each in message.tool_calls %}{% set call = each.function %}CALL{% endfor %}\
<|im_end|>{% endfor %}<|im_start|>assistant
"""


@dataclass(frozen=True)
class Format:
    template: str
    tags: tuple
    clock: str
    """An answer that calls `clock`."""
    both: str
    """One that calls `weather` for Paris first."""
    thought: str = ""
    """What comes before an answer, to think `Hm.`"""
    prose: str = "Let me see."
    """What comes before calls, to say that."""
    final: str = ""
    """What comes before an answer in words."""


def _template(call="", mentions=""):
    return mentions + _TURNS.replace("CALL", call)


_XML = "<tool_call>\n<function={}>\n{}</function>\n</tool_call>"
_XML_CALL = _XML.format("{{ call.name }}", "<parameter=key>\n{{ call.arguments.key }}\n</parameter>\n")
_XML_CLOCK, _XML_PARIS = (
    _XML.format("clock", ""),
    _XML.format("weather", "<parameter=city>\nParis\n</parameter>\n"),
)
_CLOCK, _PARIS = '{"name": "clock", "arguments": {}}', '{"name": "weather", "arguments": {"city": "Paris"}}'
_NEXT = "<|end|><|start|>assistant"

FORMATS = {
    "smollm3": Format(
        _template(mentions='<think> <tool_call>\n{"name": <function-name>').replace("tools", "xml_tools"),
        ("<tool_call>", "</tool_call>", "<think>", "</think>"),
        f"<tool_call>\n{_CLOCK}\n</tool_call>",
        f"<tool_call>\n{_PARIS}\n</tool_call>\n<tool_call>\n{_CLOCK}\n</tool_call>",
        "<think>\nHm.\n</think>\n",
    ),
    "granite": Format(
        _template(mentions="Respond with <|tool_call|> followed by a JSON list. <think>"),
        ("<|tool_call|>", "<think>", "</think>"),
        f"<|tool_call|>[{_CLOCK}]",
        f"<tool_call>[{_PARIS}, {_CLOCK}]",
        "<think>Hm.</think>",
    ),
    "qwen_xml": Format(
        _template(_XML_CALL, "<think>"),
        ("<tool_call>", "</tool_call>", "<think>", "</think>"),
        _XML_CLOCK,
        f"{_XML_PARIS}\n{_XML_CLOCK}",
        "<think>\nHm.\n</think>\n\n",
        "Let me see.\n\n",
    ),
    "qwen_coder": Format(
        _template(_XML_CALL),
        ("<tool_call>", "</tool_call>"),
        _XML_CLOCK,
        f"{_XML_PARIS}\n{_XML_CLOCK}".removeprefix("<tool_call>\n"),
    ),
    "mistral": Format(
        _template("[TOOL_CALLS]{{ call.name }}[ARGS]{{ call.arguments | tojson }}", "[THINK]"),
        ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"),
        "[TOOL_CALLS]clock[ARGS]{}",
        '[TOOL_CALLS]weather[CALL_ID]a1B2c3D4e[ARGS]{"city": "Paris"}[TOOL_CALLS]clock[ARGS]{}',
        "[THINK]Hm.[/THINK]",
    ),
    "mistral_list": Format(
        _template("[TOOL_CALLS][{{ call | tojson }}]"),
        ("[TOOL_CALLS]",),
        f"[TOOL_CALLS] [{_CLOCK}]",
        f'[TOOL_CALLS][{_PARIS[:-1]}, "id": "a1B2c3D4e"}}, {_CLOCK}]',
    ),
    "gemma": Format(
        _template('<|tool_call>call:{{ call.name }}{key:<|"|>{{ call.arguments.key }}<|"|>}', "<channel|>"),
        ("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>", "<|tool_response>", "<turn|>"),
        "<|tool_call>call:clock{}<tool_call|>",
        '<|tool_call>call:weather{city:<|"|>Paris<|"|>}<tool_call|><|tool_call>call:clock{}<tool_call|>',
        "<|channel>thought\nHm.\n<channel|>",
    ),
    "lfm2": Format(
        _template(mentions="</think><|im_start|>system\nList of tools: "),
        ("<|tool_call_start|>", "<|tool_call_end|>", "<think>", "</think>"),
        "<|tool_call_start|>[clock()]<|tool_call_end|>",
        "<|tool_call_start|>[weather(city='Paris'), clock()]<|tool_call_end|>",
        "<think>Hm.</think>",
    ),
    "olmo": Format(
        _template('<function_calls>{{ call.name }}(key="{{ call.arguments.key }}")</function_calls>'),
        ("<function_calls>", "</function_calls>"),
        "<function_calls>clock()</function_calls>",
        '<function_calls>weather(city="Paris")\nclock()</function_calls>',
    ),
    "harmony": Format(
        _template(
            "<|start|>assistant to=functions.{{ call.name }}<|channel|>commentary json<|message|>probe_value"
        ),
        ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"),
        "<|channel|>commentary to=functions.clock <|constrain|>json<|message|>{}",
        "",
        f"<|channel|>analysis<|message|>Hm.{_NEXT}",
        f"<|channel|>commentary<|message|>Let me see.{_NEXT}",
        "<|channel|>final<|message|>",
    ),
}
