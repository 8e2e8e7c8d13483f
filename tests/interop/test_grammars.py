"""Constraints that others wrote: llama.cpp's, the JSON Schema Test Suite's, pydantic's and MCP servers'."""

import ast
import json
import random
import re
import subprocess

import pytest
from jsonschema import Draft202012Validator

from lastword.core.constraint import ConstraintError
from lastword.text.grammar.schema.relaxing import ever_looser, relaxed
from tests.interop.published import llama_cpp_folder, source_folder
from tests.interop.tools import run, venv
from tests.support.constrained import (
    babble,
    completes,
    grammar_constraint,
    schema_constraint,
    shuffled,
    strictly_parsed,
)

STRING = r'R"""\((?s:.*?)\)"""|R"\((?s:.*?)\)"|"(?:\\.|[^"\\])*"'
WHOLE_WITH_A_POINT = r"\[?\d+\.0\]?"  # as which no integer is written
FAVOURITES = [*'{}[],:"01a', '":', '",', '"}', "null"]
WRITE_SCHEMA = """
import datetime, decimal, json, uuid, pydantic
class Order(pydantic.BaseModel, extra="forbid"):
    id: uuid.UUID
    note: str | None = None
    day: datetime.date
    at: datetime.datetime
    price: decimal.Decimal
    share: float = pydantic.Field(gt=0, lt=1)
    size: tuple[int, int]
    counts: dict[str, int]
    parts: list["Order"] = []
print(json.dumps(Order.model_json_schema()))
"""
WRITE_HARD_SCHEMA = """
import decimal, json, typing, pydantic
class Leaf(pydantic.BaseModel):
    kind: typing.Literal["leaf"] = "leaf"
    tags: set[str]
class Branch(pydantic.BaseModel):
    kind: typing.Literal["branch"] = "branch"
    parts: list["Tree"]
Tree = typing.Annotated[Leaf | Branch, pydantic.Field(discriminator="kind")]
class Job(pydantic.BaseModel):
    tree: Tree
    id: pydantic.UUID4
    link: pydantic.HttpUrl
    settings: pydantic.Json
    price: decimal.Decimal = pydantic.Field(max_digits=5, decimal_places=2)
    counts: dict[typing.Literal["a", "b"], int]
tree = Branch(parts=[Branch(parts=[]), Leaf(tags={"x"})])
id, link = "8c2f6f1e-1b1a-4c55-9a51-0d7d3c1f2a10", "https://example.com/a?b=c"
job = Job(tree=tree, id=id, link=link, settings="[1]", price="12.50", counts={"b": 1})
print(json.dumps([Job.model_json_schema(), job.model_dump(mode="json", round_trip=True)]))
"""


def source_files(folder, pattern):
    """The text of some files of a source tree, by their names."""
    return {path.name: path.read_text() for path in folder.rglob("*") if re.search(pattern, str(path))}


@pytest.fixture(scope="module")
def llama_cpp():
    return source_files(llama_cpp_folder(), r"/grammars/\w+\.gbnf$|/test-grammar-integration\.cpp$")


def c_strings(code):
    def value(text):
        if text.startswith("R"):
            return text[text.index("(") + 1 : text.rindex(")")]
        return ast.literal_eval(text)

    return [value(text) for text in re.findall(f"//.*|({STRING})", code) if text]


def test_llama_cpps_own_cases_pass_and_fail_as_they_do_there(llama_cpp):
    gap = r"(?:\s|//.*)*+"
    texts = rf"\{{((?:{gap}(?:{STRING}){gap},?)*+){gap}\}}"
    call = rf"test_grammar\({gap}(?>{STRING}),{gap}((?>{STRING})),{gap}{texts},{gap}{texts}"
    cases = [[*map(c_strings, case)] for case in re.findall(call, llama_cpp["test-grammar-integration.cpp"])]
    cases = [case for case in cases if "<[" not in case[0][0]]  # those ids are of a made-up vocabulary
    assert len(cases) > 15
    for [grammar], good, bad in cases:
        constraint = grammar_constraint(grammar)
        assert [text for text in good + bad if completes(constraint, text)] == good, grammar


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("arithmetic", "a1 +(2*b)= 3\n\nx=y\n", "1+=2\n"),
        ("c", "int f(int x){// Hi\nint integer = 1;returned = g(x);return  x;}", "int f(){x;}"),
        ("chess", "1. e4 e5\n2. Nf3 O-O-O+\n3. exd8=Q# Kh8\n", "1. e9 e5\n"),
        ("english", 'It\'s [a] "b" \\ c^d.', "Café"),
        ("japanese", "はい、カタカナ。 漢字", "yes"),
        ("json", '{"a": [1.5e3, "\\u00e9 é", {}],\n  "b": null}', "[]"),
        ("json_arr", '[\n{"a": 1},\n2]', "[1]"),
        ("list", "- One\n- Twö\n", "- One\u2028\n"),
    ],
)
def test_llama_cpps_example_grammars(llama_cpp, name, good, bad):
    constraint = grammar_constraint(llama_cpp[f"{name}.gbnf"])
    assert (completes(constraint, good), completes(constraint, bad)) == (True, False)


@pytest.fixture(scope="module")
def suite():
    files = source_files(
        source_folder("jsonschema", "4.26.0"), r"/json/tests/draft2020-12/(optional/format/)?[\w-]+\.json$"
    )
    del files["format.json"], files["vocabulary.json"]  # in which keywords are only annotations
    return [group for text in files.values() for group in json.loads(text)]


def test_nothing_that_the_json_schema_test_suite_calls_invalid_is_a_match(suite):
    followed, missed = 0, []
    for group in suite:
        try:
            constraint = schema_constraint(group["schema"])
        except ConstraintError:
            continue
        for case in group["tests"]:
            followed += 1
            if completes(constraint, text := json.dumps(case["data"], ensure_ascii=False)) != case["valid"]:
                assert case["valid"], (group["schema"], text)
                missed += [] if "format" in group["schema"] else [text]
    assert followed > 850
    assert [text for text in missed if not re.fullmatch(WHOLE_WITH_A_POINT, text)] == []


def tool_schemas(program):
    """Asks an MCP server, over its standard input."""
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            reply = server.stdout.readline() if "id" in message else None
        server.terminate()
    return [tool["inputSchema"] for tool in json.loads(reply)["result"]["tools"]]


SERVERS = ("mcp-server-git", "mcp-server-time")


@pytest.fixture(scope="module")
def programs():
    return venv("schema-writers", "pydantic~=2.14", *(f"{name}==2026.10.19" for name in SERVERS)) / "bin"


def test_what_pydantic_writes_and_cannot_be_enforced_is_relaxed(programs):
    schema, value = json.loads(run(programs / "python", "-c", WRITE_HARD_SCHEMA))
    with pytest.raises(ConstraintError, match="cannot be enforced"):
        schema_constraint(schema)
    constraint, text = schema_constraint(relaxed(schema)), json.dumps(value)
    assert completes(constraint, text)
    assert not completes(constraint, text.replace('"tags": ["x"]', '"tags": [1]'))


def test_a_relaxed_schema_allows_all_that_the_json_schema_test_suite_calls_valid(suite):
    followed, missed = 0, []
    for group in suite:
        texts = [json.dumps(case["data"], ensure_ascii=False) for case in group["tests"] if case["valid"]]
        if texts and isinstance(group["schema"], dict) and "format" not in group["schema"]:
            constraint = schema_constraint(next(ever_looser(group["schema"])))
            followed += len(texts)
            missed += [(group["schema"], text) for text in texts if not completes(constraint, text)]
    assert followed > 550
    assert [case for case in missed if not re.fullmatch(WHOLE_WITH_A_POINT, case[1])] == []


def test_the_schemas_of_pydantic_and_of_mcp_servers_are_enforced_in_any_order(programs):
    schemas = [json.loads(run(programs / "python", "-c", WRITE_SCHEMA))]
    schemas += [schema for name in SERVERS for schema in tool_schemas(programs / name)]
    assert len(schemas) > 10
    rng = random.Random(0)
    for schema in schemas:
        constraint = schema_constraint(schema)
        texts = list(filter(None, (babble(constraint, rng, FAVOURITES, 600) for _ in range(5))))
        assert texts, schema
        for value in map(strictly_parsed, texts):
            Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)
            listed = {name: value[name] for name in schema.get("properties", value) if name in value}
            assert completes(constraint, json.dumps(shuffled(listed, rng), ensure_ascii=False))
