"""Any tool's schema is usable, and as much of it is enforced as can be."""

import json
from types import SimpleNamespace

import pytest

from lastword.core.constraint import ConstraintError
from lastword.core.errors import Refusal
from tests.support.answers import outcome_of, request_of
from tests.support.chats import QWEN, hermes
from tests.support.formats import FORMATS
from tests.support.schemas import SMALL, record

TEXT = {"type": "string"}
HOST = r"^(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$"

# Each with a valid value, and one that the keywords which can be enforced rule out.
HARD = [
    ({"type": "array", "items": TEXT, "uniqueItems": True}, ["a", "b"], [1]),
    (TEXT | {"format": "json"}, "{}", 1),
    (TEXT | {"format": "url", "maxLength": 9}, "http://a", "http://a.example"),
    (TEXT | {"format": "uuid4"}, "8c2f6f1e-1b1a-4c55-9a51-0d7d3c1f2a10", None),
    (
        {"type": "object", "propertyNames": {"pattern": "^a"}, "additionalProperties": SMALL},
        {"a": 1},
        {"a": ""},
    ),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 0.5, "a"),
    ({"oneOf": [TEXT, {"maxLength": 1}], "anyOf": [TEXT, SMALL]}, "ab", None),
    (TEXT | {"pattern": "^(?=.*[0-9])[a-z0-9]+$", "minLength": 2}, "a1", "1"),
    (TEXT | {"pattern": HOST, "minLength": 1, "maxLength": 253}, "a.org", "a b"),
    (record(n=SMALL) | {"patternProperties": {"^(?!n)": TEXT}}, {"other": "a", "n": 1}, {"n": "a"}),
    (record(n=SMALL) | {"if": {"required": ["n"]}, "then": {"not": {"const": 1}}}, {"n": 1}, {}),
    ({"type": "array", "items": {"$ref": "https://example.com/item.json"}}, [1], 1),
    (SMALL | {"multipleOf": 1e-30}, 7, 121),
]
MISTAKEN = [
    ({"type": "array", "items": {"type": "str"}}, ["a"], "a"),
    (TEXT | {"required": True, "max_length": 1, "minLength": "1"}, "ab", 1),
    (record(a="string", b=SMALL), {"a": "x", "b": 1}, {"a": "x"}),
    (TEXT | {"enum": []}, "a", 1),
    (TEXT | {"$ref": "#/$defs/missing"}, "a", 1),
    ({"type": "integer", "minimum": 3, "maximum": 1}, 2, "a"),
    ({"type": "array", "items": {"anyOf": [TEXT, {"$ref": "#/properties/x/items"}]}}, ["a"], "a"),
]


@pytest.fixture(scope="module")
def model(model_with):
    return model_with(QWEN)


def is_callable(model, request, arguments):
    return outcome_of(model, request, hermes("f", arguments)) == "TOOL_CALLS"


def with_tool(model, schema, strict=False):
    tools = [{"name": "other"}, {"name": "f", "parameters": json.dumps(schema), "strict": strict}]
    return request_of(model, tools=tools, tool_choice="required")


@pytest.mark.parametrize(("schema", "good", "bad"), HARD + MISTAKEN, ids=range(len(HARD + MISTAKEN)))
def test_a_tool_is_shown_whole_and_enforced_in_part(model, schema, good, bad):
    request = with_tool(model, record(x=schema))
    assert json.dumps(schema) in model.tokenizer.decode(request.prompt)
    assert [is_callable(model, request, each) for each in ({"x": good}, {"x": bad}, {})] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("schema", [case[0] for case in HARD[:11]], ids=range(11))
def test_a_strict_tool_is_refused_with_the_path(model, schema):
    with pytest.raises(Refusal, match="#/properties/x") as caught:
        with_tool(model, record(x=schema), strict=True)
    assert caught.value.field == "tools[1].parameters"


@pytest.mark.parametrize(("schema", "good", "bad"), HARD, ids=range(len(HARD)))
def test_a_json_schema_is_relaxed_only_if_it_is_lenient(model, schema, good, bad):
    fields = {"messages": [], "prompt": "Hi", "json_schema": json.dumps(schema)}
    with pytest.raises(Refusal):
        request_of(model, **fields)
    request = request_of(model, **fields, lenient_json_schema=True)
    assert outcome_of(model, request, json.dumps(good)) == "CONSTRAINT_COMPLETE"
    assert outcome_of(model, request, json.dumps(bad)).startswith("REFUSED")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"city": "string"}, "no keyword"),
        (record(a=TEXT | {"max_length": 3}), "'#/properties/a' constrains nothing"),
        (record(a={"type": "str"}), "type at '#/properties/a' must be"),
        ({"$ref": "#/$defs/missing"}, "points to nothing"),
    ],
)
def test_a_lenient_json_schema_may_not_be_mistaken_since_no_model_sees_it(model, schema, reason):
    with pytest.raises(Refusal, match=reason):
        request_of(model, json_schema=json.dumps(schema), lenient_json_schema=True)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer", "enum": ["1", "2"]}, 1, "1"),
        ({"type": "array", "items": TEXT, "enum": ["a", "b"]}, ["a"], "a"),
        ({"type": ["number", "null"], "enum": [1, "2"]}, 1, 2),
    ],
)
def test_an_enum_that_its_type_rules_out_leaves_the_argument_usable(model, schema, good, bad):
    request = with_tool(model, {"properties": {"x": schema}})
    assert [is_callable(model, request, {"x": each}) for each in (good, bad)] == [True, False]


def test_references_into_a_union_still_point_to_their_branches(model):
    schema = record(a={"oneOf": [SMALL, {"type": "number"}]}, b={"$ref": "#/properties/a/oneOf/0"})
    request = with_tool(model, schema)
    assert [is_callable(model, request, {"a": 0.5, "b": b}) for b in (1, 0.5)] == [True, False]


@pytest.mark.parametrize("strict", [False, True])
def test_keywords_that_are_left_blank_say_nothing(model, strict):
    blanks = {"description": None, "enum": None, "items": None, "anyOf": [], "format": ""}
    listed = {"a": TEXT | blanks, "b": {"type": "", "properties": None}, "c": {"const": None}, "type": None}
    request = with_tool(model, {"type": "", "required": None, "$defs": None, "properties": listed}, strict)
    assert is_callable(model, request, {"a": "x", "b": {"k": 1}, "c": None, "type": 1})
    assert not any(is_callable(model, request, each) for each in ({"a": 1}, {"c": 1}, {"d": 1}))
    for none in (None, [], {"type": "object", "properties": None, "required": None}, {"properties": []}):
        request = with_tool(model, none, strict)
        assert [is_callable(model, request, each) for each in ({}, {"a": 1})] == [True, False]


@pytest.mark.parametrize(
    "schema", [{"city": "A city"}, {"type": "array"}, {"not": {}}, {"$id": "//[", "a": 1}]
)
def test_a_schema_that_describes_no_arguments_allows_any(model, schema):
    assert is_callable(model, with_tool(model, schema), {"city": "Oslo"})


def test_a_schema_that_a_notation_cannot_write_is_loosened_for_that_tool_alone(model_with):
    model = model_with(FORMATS["olmo"].template)
    request = request_of(model, {"f": record(**{"a=b": TEXT}), "g": record(n=SMALL)})
    calls = ('f(a="x")', "g(n=1)", "g(n=121)")
    outcomes = [outcome_of(model, request, f"<function_calls>{call}</function_calls>") for call in calls]
    assert [outcome == "TOOL_CALLS" for outcome in outcomes] == [True, True, False]


def test_the_tools_of_several_mcp_servers_fit_in_one_request(model):
    others = [{"name": f"t{index}", "description": " description" * 80} for index in range(511)]
    tool = {"name": "f", "parameters": json.dumps(record(n=SMALL))}
    request = request_of(model, tools=[*others, tool], tool_choice="f")
    assert [is_callable(model, request, {"n": n}) for n in (1, 121)] == [True, False]


def test_how_much_is_enforced_does_not_depend_on_earlier_requests(model_with):
    model = model_with(QWEN)
    compiler = model.constraints

    def too_complex_with_a_second_call(forms):
        if any("call)*" in form.grammar.source and "maximum" in form.grammar.source for form in forms):
            raise ConstraintError("too complex")
        return compiler.constraint(forms)

    vars(model)["constraints"] = SimpleNamespace(constraint=too_complex_with_a_second_call)
    requests = [
        request_of(model, {"f": record(n=SMALL)}, parallel_tool_calls=several) for several in (True, False)
    ]
    assert [is_callable(model, request, {"n": 121}) for request in requests] == [True, False]


def test_a_template_that_prints_only_types_is_given_the_rest_in_words(model_with):
    typed = (
        "{% for f in (tools or []) | map(attribute='function') %}{{ f.name }} ({{ f.description }}):"
        "{% for key, p in f.parameters.properties.items() %} {{ key + '=' + p.type }} {{ p.description }}"
        "{% endfor %};{% endfor %}"
    )
    model = model_with(QWEN.replace("{{ tools | tojson }}", typed))
    schemas = {"f": record(a=TEXT | {"format": "url"}), "g": {"properties": {"b": False}}}
    prompt = model.tokenizer.decode(request_of(model, schemas).prompt)
    assert 'f (Does f.): a=string {"format": "url"};' in prompt
    assert 'g (Does g. Its arguments: {"properties": {"b": false}}):;' in prompt
