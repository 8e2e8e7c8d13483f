"""Llama's calls have no tag, so its grammar and its reader must agree on which JSON is one."""

import pytest

from tests.support.answers import outcome_of, read, request_of
from tests.support.chats import LLAMA

NAME = "f" * 128
CALL = f'{{"name": "{NAME}", "parameters": {{}}}}'
OUTCOMES = {
    CALL: "TOOL_CALLS",
    CALL.replace(NAME, "parameters"): "TOOL_CALLS",
    CALL.replace(NAME, "other"): "CONSTRAINT_COMPLETE",
    CALL.replace("parameters", "parameters_used"): "CONSTRAINT_COMPLETE",
    '{"name": "parameters"}': "CONSTRAINT_COMPLETE",
    CALL.replace("{}", "[]"): "REFUSED",
    CALL.replace("{}", '{}, "why": 1'): "REFUSED",
    '{"type": "function", ' + CALL[1:].replace("{}", '{"a": 1}'): "REFUSED",
}


@pytest.mark.parametrize("before", ["", " ", f"[THINK]Not {CALL}[/THINK]"], ids=range(3))
def test_an_answer_is_read_as_a_call_only_if_it_must_end_as_one(model_with, before):
    model = model_with(LLAMA + "{# [THINK] #}" * bool(before))
    request = request_of(model, {NAME: {}, "parameters": {}}, json_schema="{}")
    assert {text: outcome_of(model, request, before + text).split()[0] for text in OUTCOMES} == OUTCOMES
    for text, outcome in OUTCOMES.items():
        assert (read(request, before + text).text("PROSE").strip() == text) == (
            outcome == "CONSTRAINT_COMPLETE"
        )
