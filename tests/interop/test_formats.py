"""What a real template writes for a call is allowed by our grammar, token by token, and read back the same.

Vocabularies are the families' own where those can be had, and otherwise SmolLM2's with the tags added.
"""

import dataclasses
import functools
import json
import re
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from lastword.text.chat_template import read_chat_template
from lastword.text.tokenizer import Tokenizer
from tests.interop.published import WITHOUT_THOUGHTS, chat_templates, converted_tokenizers
from tests.support.answers import model_of, outcome_of, read, request_of
from tests.support.formats import FORMATS
from tests.support.schemas import record
from tests.support.smollm import SMOLLM

SMOLLM3, GRANITE = "HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.1-1b-a400m-instruct"
END = "<|endoftext|>"

# For each of FORMATS: its class, its vocabulary, and the names of its templates.
FAMILIES = {
    "smollm3": ("SmolLM3", SMOLLM3, "^own$"),
    "granite": ("Granite", GRANITE, "^own$|granite-3.3"),
    "qwen_xml": ("QwenXml", "qwen", r"(?i)qwen3[._][568]|nemotron.3|LFM3|StepFun"),
    "qwen_coder": ("QwenCoder", "qwen", "(?i)qwen3.coder"),
    "mistral": ("Mistral", SMOLLM, "Small-3.2|Devstral|Ministral|mistral_large|mistral_medium"),
    "mistral_list": ("MistralList", SMOLLM, "Mistral-Nemo"),
    "gemma": ("Gemma", "gemma", "google-gemma-4|gemma4"),
    "lfm2": ("Lfm2", SMOLLM, "(?i)lfm2"),
    "olmo": ("Olmo", SMOLLM, "olmo3_instruct"),
    "harmony": ("Harmony", SMOLLM, "gpt-?oss"),
}

TEXT = {"type": "string", "description": "Some text."}
EDIT = record(
    path=TEXT,
    digits=TEXT,
    code=TEXT,
    line={"type": "integer", "minimum": 1},
    force={"type": "boolean"},
    mode={"type": "string", "enum": ["7", "append"]},
    note={"anyOf": [{"type": "string"}, {"type": "null"}]},
    owner={"$ref": "#/$defs/person"},
    weights={"type": "array", "items": {"type": "number"}},
) | {
    "required": ["path"],
    "$defs": {"person": record(name=TEXT, tags={"type": "array", "items": {"type": ["string", "boolean"]}})},
}
SCHEMAS = {"edit": EDIT, "edit.undo": {"type": "object", "properties": {}}}
ARGUMENTS = {
    "line": 12,
    "path": "Zürich/猫 🦉.py",
    "digits": "123",
    "code": "def f(x):\n\n    return {x: [1, 2]}  # <b> & </tool_call>\n",
    "force": True,
    "mode": "7",
    "note": None,
    "owner": {"name": "Ann", "tags": ["a b", False]},
    "weights": [0.5, -2],
}
CALLS = [("edit", ARGUMENTS), ("edit.undo", {})]
QUESTION = {"role": "user", "content": "Question1"}
QUOTES = "print('a\\tb', \"c\")"
CHOICES = {
    "$defs": {
        "Colour": {"enum": ["crimson", "azure"]},
        "Node": record(label=TEXT, next={"$ref": "#/$defs/Node"}),
    },
    "type": "object",
    "properties": {
        "count": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        "colour": {"anyOf": [{"$ref": "#/$defs/Colour"}, {"type": "null"}], "default": None},
        "anything": {"type": "array", "items": True},
        "tree": {"$ref": "#/$defs/Node"},
        "level": {"type": "integer", "enum": [1, 2], "default": 1},
        "either": {"oneOf": [{"type": "string"}, {"type": "integer"}], "default": 3},
        "meta": {"type": "object", "additionalProperties": True, "title": "Meta", "default": {}},
    },
}
"""As pydantic and MCP's servers write them."""


def tokenizer_for(family, folder):
    source = FAMILIES[family][1]
    path = (
        hf_hub_download(source, "tokenizer.json")
        if "/" in source
        else converted_tokenizers() / source / "tokenizer.json"
    )
    library = tokenizers.Tokenizer.from_file(str(path))
    if source not in (SMOLLM3, GRANITE):
        library.add_special_tokens([*FORMATS[family].tags])
    library.add_special_tokens([END])
    library.save(str(folder / "tokenizer.json"))
    return Tokenizer(folder / "tokenizer.json")


@pytest.fixture(scope="module", params=FAMILIES)
def models(request, tmp_path_factory):
    """The family's name, and a model for each of its templates."""
    family, folder = request.param, tmp_path_factory.mktemp(request.param)
    _, source, pattern = FAMILIES[family]
    tokenizer = tokenizer_for(family, folder)
    sources = {name: path.read_text() for name, path in chat_templates().items() if "training" not in name}
    if source in (SMOLLM3, GRANITE):
        file = "chat_template.jinja" if source == SMOLLM3 else "tokenizer_config.json"
        sources["own"] = read_chat_template(Path(hf_hub_download(source, file)).parent, tokenizer).source
    found, firsts = {}, {}
    for name in filter(functools.partial(re.search, pattern), sources):
        model = found[name] = model_of(
            tokenizer, sources[name], eos_ids=[tokenizer.token_id(END)], eos_token=END
        )
        # Showing llguidance a vocabulary takes seconds.
        first = firsts.setdefault(model.tool_prompts.tags, model)
        vars(model).update(constraints=first.constraints, read_vocabulary=first.read_vocabulary)
    assert found
    return family, found


def calling(calls, content=""):
    listed = [
        {"id": f"call_{index}", "name": name, "arguments": json.dumps(arguments)}
        for index, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def prompt_of(model, messages, **fields):
    return model.tokenizer.decode(request_of(model, SCHEMAS, messages=messages, **fields).prompt)


def as_written(model, calls):
    """What the template shows of some calls, from their first tag up to the answer's last token."""
    results = [{"role": "tool", "content": "Result", "tool_call_id": f"call_{i}"} for i in range(len(calls))]
    turn = prompt_of(model, [QUESTION, calling(calls), *results]).rpartition("Question1")[2]
    start = re.search(r"<\|?tool_call|\[TOOL_CALLS|<function_calls>| to=functions", turn).start()
    return re.split(r"<\|(?:im_end|end_?of_?text|call)\|>|<\|tool_response>|<turn\|>", turn[start:])[0]


def test_each_template_gets_its_format(models):
    family, found = models
    assert {name: type(model.tool_prompts.format).__name__ for name, model in found.items()} == dict.fromkeys(
        found, FAMILIES[family][0]
    )


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_as_the_template_writes_them_are_allowed_and_read_back(models, choice):
    family, found = models
    for name, model in found.items():
        calls = [("edit", ARGUMENTS | {"path": QUOTES})] + CALLS[1:] * bool(FORMATS[family].both)
        request = request_of(model, SCHEMAS, tool_choice=choice)
        thought, text = model.tool_prompts.thought, as_written(model, calls)
        if thought and model.tokenizer.decode(request.prompt).rstrip().endswith(thought.opening):
            text = f"Hm.{thought.cut_short}{text}"
        assert outcome_of(model, request, text.replace("digits", "code")).startswith("REFUSED"), name
        assert outcome_of(model, request, text) == "TOOL_CALLS", name
        reading = read(request, text)
        assert (reading.calls, reading.text("PROSE")) == (calls, ""), name


def test_at_its_limit_a_thought_can_only_be_closed_and_a_call_can_follow(models):
    for name, model in models[1].items():
        request = request_of(model, SCHEMAS, max_reasoning_tokens=0)
        if not ((thought := model.tool_prompts.thought) and request.thoughts.marks):
            continue
        constraint, forced = request.constraint.copy(), []
        for token_id in model.tokenizer.encode(thought.opening, add_special_tokens=False):
            if not request.thoughts.is_open:
                constraint.accept(token_id)
        while len(allowed := constraint.allowed_ids([])) == 1:
            constraint.accept(int(allowed[0]))
            forced.append(int(allowed[0]))
        assert model.tokenizer.decode(forced) == thought.cut_short, name
        closed = dataclasses.replace(request, constraint=constraint)
        assert outcome_of(model, closed, as_written(model, CALLS[1:])) == "TOOL_CALLS", name


def test_a_history_of_calls_and_results_loses_nothing(models):
    messages = [
        {"role": "system", "content": "System0"},
        QUESTION,
        calling([("edit", {"path": "Argument2"}), ("edit", {"path": "Argument3"})], "Words4"),
        {"role": "tool", "content": "Result6", "tool_call_id": "call_1"},
        {"role": "tool", "content": "Result5", "tool_call_id": "call_0"},
        {"role": "assistant", "content": "Answer7"},
        {"role": "user", "content": "Question8"},
        calling([("edit", {"path": "Argument9"})]),
        {"role": "tool", "content": "Result10", "tool_call_id": "call_0"},
        {"role": "user", "content": "Question11"},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": "Question12"},
    ]
    for name, model in models[1].items():
        for count in (5, 7, 9, 10, 12):
            prompt = prompt_of(model, messages[:count])
            words = re.findall(r"[A-Z][a-z]+\d+", json.dumps(messages[:count]))
            assert [word for word in [*words, "Does edit."] if word not in prompt] == [], name
            assert prompt.index("Result5") < prompt.index("Result6"), name
            assert not prompt.endswith("<turn|>\n"), name


def test_a_model_is_shown_what_references_and_unions_allow(models):
    family, found = models
    own = {
        "harmony": ["count?: number", 'colour?: "crimson" | "azure"', "either?: string | ", "// default: 3"],
        "gemma": ['count:{nullable:true,type:<|"|>INTEGER', "['STRING', 'INTEGER']"],
    }
    for name, model in found.items():
        prompt = model.tokenizer.decode(request_of(model, {"f": CHOICES}).prompt)
        assert [text for text in ["azure", "label", *own.get(family, [])] if text not in prompt] == [], name
        assert 'type:<|"|><|"|>' not in prompt, name


def test_a_model_is_shown_what_is_not_enforced(models):
    hard = record(tags={"type": "array", "items": TEXT, "uniqueItems": True}, link=TEXT | {"format": "url"})
    odd = {"properties": {"first": False, "second": {"description": 5}}, "required": "first"}
    for name, model in models[1].items():
        prompt = model.tokenizer.decode(request_of(model, {"f": hard, "g": odd}, tool_choice="none").prompt)
        assert [word for word in ("uniqueItems", "url", "second") if word not in prompt] == [], name


def test_a_plain_schema_and_one_that_a_template_prints_whole_reach_it_unchanged(models):
    plain = record(
        path=TEXT, tags={"type": "array", "items": TEXT}, mode=TEXT | {"enum": ["a"], "default": "a"}
    )
    for name, model in models[1].items():
        prompts = model.tool_prompts
        for schema in [plain] if re.search("gemma|oss|coder_v2", name) else [plain, CHOICES]:
            tools = [
                {"type": "function", "function": {"name": "f", "description": "F.", "parameters": schema}}
            ]
            own = model.chat_template.encode([QUESTION], {prompts.format.tools_variable: tools})
            assert prompts.encode([QUESTION], tools, {}) == own, name


def test_a_result_that_is_shown_with_a_name_has_that_of_its_own_call(models):
    results = [{"role": "tool", "content": f"Result{i}", "tool_call_id": f"call_{i}"} for i in (1, 0)]
    family, found = models
    for name, model in found.items():
        prompt = prompt_of(model, [QUESTION, calling([("edit", {"path": "a"}), CALLS[1]]), *results])
        named = re.findall(r"(?:<\|start\|>functions\.|response:)([\w.]+)\D*Result(\d)", prompt)
        assert named == [("edit", "0"), ("edit.undo", "1")] or (family != "harmony" and not named), name


def test_a_callers_text_never_becomes_a_tag(models):
    def controls(model, text):
        messages = [
            QUESTION | {"content": text},
            calling([("edit", {"path": text, "owner": {"name": text}})]),
        ]
        messages.append({"role": "tool", "content": text, "tool_call_id": "call_0"})
        schemas = {"edit": record(path=TEXT | {"description": text})}
        return list(
            filter(
                model.tokenizer.is_control,
                request_of(model, schemas, messages=messages, tool_choice="none").prompt,
            )
        )

    family, found = models
    for name, model in found.items():
        assert controls(model, " ".join([*FORMATS[family].tags, END])) == controls(model, "harmless"), name


def test_a_thought_is_told_apart_whoever_opens_it(models):
    family, found = models
    own = FORMATS[family]
    for name, model in found.items():
        thought = model.tool_prompts.thought
        if not (own.thought and (thought or family == "harmony")):
            continue
        request = request_of(model, reasoning_effort="xhigh" if "qwen3_8" in name else "high", regex=r"\d+")
        ending, text = model.tokenizer.decode(request.prompt).rstrip(), f"{own.thought}{own.final}42"
        if thought and ending.endswith(thought.opening):
            text = text.removeprefix(thought.opening).lstrip()
        assert outcome_of(model, request, text) == "CONSTRAINT_COMPLETE", name
        assert [read(request, text).text(kind) for kind in ("REASONING", "PROSE")] == ["Hm.", "42"], name
        assert family != "harmony" or "Reasoning: high" in ending


def test_with_its_reasoning_the_next_prompt_extends_the_last_one_and_its_answer(models):
    family, found = models
    own, calls = FORMATS[family], [("edit", {"path": "a"})]
    for name, model in found.items():
        thought = model.tool_prompts.thought
        if not (own.thought and (thought or family == "harmony")):
            continue
        request = request_of(model, SCHEMAS, messages=[QUESTION], reasoning_effort="high")
        is_tight = thought and thought.is_tight_before_calls
        text = ("<think>Hm.</think>\n" if is_tight else own.thought) + as_written(model, calls)
        if thought and model.tokenizer.decode(request.prompt).rstrip().endswith(thought.opening):
            text = text.removeprefix(thought.opening).lstrip()
        reading = read(request, text)
        answer = calling(reading.calls) | {"reasoning": reading.text("REASONING")}
        messages = [QUESTION, answer, {"role": "tool", "content": "Result", "tool_call_id": "call_0"}]
        prompt = request_of(model, SCHEMAS, messages=messages, reasoning_effort="high").prompt
        cached = (*request.prompt, *model.tokenizer.encode(text, add_special_tokens=False))
        if re.search("(?i)LFM3|nemotron|StepFun", name):  # they space a thought otherwise than Qwen does
            cached, prompt = ("".join(model.tokenizer.decode(each).split()) for each in (cached, prompt))
        assert prompt[: len(cached)] == cached or name in WITHOUT_THOUGHTS, name


def test_a_prefill_is_followed_by_prose_and_an_open_thought_by_more_of_it(models):
    family, found = models
    for name, model in found.items():
        thought, fields = (
            model.tool_prompts.thought,
            {"continue_final_message": True, "reasoning_effort": "high"},
        )
        request = request_of(
            model, SCHEMAS, messages=[QUESTION, {"role": "assistant", "content": "It is"}], **fields
        )
        assert model.tokenizer.decode(request.prompt).endswith("It is"), name
        assert family == "harmony" or outcome_of(model, request, " late.") == "EOS", name
        assert family == "harmony" or read(request, " late.").text("PROSE") == " late.", name
        if thought and FORMATS[family].thought:
            request = request_of(
                model, messages=[QUESTION, {"role": "assistant", "reasoning": "So"}], **fields
            )
            assert re.search(
                rf"{re.escape(thought.opening)}\n?So$", model.tokenizer.decode(request.prompt)
            ), name
            reading = read(request, f" what?{thought.cut_short}42")
            assert [reading.text(kind) for kind in ("REASONING", "PROSE")] == [" what?", "42"], name
