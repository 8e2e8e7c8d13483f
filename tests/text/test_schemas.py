import itertools
import json
import random
import re
from decimal import Decimal

import pytest
from jsonschema import Draft202012Validator

from lastword.core.constraint import ConstraintError
from lastword.text.grammar.schema.words import reworded
from tests.support.constrained import completes, schema_constraint
from tests.support.schemas import SMALL, record

EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
TEXT = {"type": "string"}
PETS = {
    kind: record(kind={"const": kind, "default": kind}, age=SMALL) | {"required": ["age"]}
    for kind in ("cat", "dog")
}
PET = {"oneOf": [{"$ref": f"#/$defs/{kind}"} for kind in PETS], "discriminator": {"propertyName": "kind"}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (PET, {"kind": "dog", "age": 3}, {"age": 3}),
        ({"type": "object", "propertyNames": TEXT, "additionalProperties": SMALL}, {"a": 1}, {"a": "b"}),
        ({"anyOf": [{"not": {}}, TEXT]}, "a", 1),
        ({"type": "array", "items": SMALL, "uniqueItems": False}, [1, 1], ["a"]),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, 1234567890123456789, 2**63),
        ({"type": "number", "minimum": -1.7e308, "maximum": 1.7e308}, -1.5, "a"),
        (TEXT | {"format": "password", "writeOnly": True}, "a", 1),
        (TEXT | {"format": "starts_with", "pattern": "^a.*"}, "ab", "ba"),
        (TEXT | {"format": "date", "pattern": "^2"}, "2020-01-02", "2020"),
        (TEXT | {"format": "email", "pattern": EMAIL}, "a.b@example.org", "a..b@example.org"),
        ({"anyOf": [{"type": "number"}, TEXT | {"pattern": DECIMAL}]}, "-1.50", "-."),
    ],
)
def test_what_pydantic_and_zod_write_is_enforced(schema, good, bad):
    constraint = schema_constraint(record(values={"type": "array", "items": schema}) | {"$defs": PETS})
    assert completes(constraint, json.dumps({"values": [good]}))
    assert not completes(constraint, json.dumps({"values": [bad]}))


@pytest.mark.parametrize(("pattern", "letters", "end"), [(EMAIL, "a.'@", "@b.cc"), (DECIMAL, "01.+-", "")])
def test_a_pattern_matches_the_same_without_its_lookahead(pattern, letters, end):
    texts = ["".join(text) + end for size in range(6) for text in itertools.product(letters, repeat=size)]
    before, after = re.compile(pattern), re.compile(reworded({"pattern": pattern})["pattern"])
    assert list(filter(after.search, texts)) == list(filter(before.search, texts)) != []


def test_names_and_values_are_not_taken_for_keywords():
    value = {"not": {}, "Properties": {"format": "path"}}
    constraint = schema_constraint(record(uniqueItems={"const": value}, Required=TEXT))
    assert completes(constraint, json.dumps({"Required": "a", "uniqueItems": value}))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer", "minimum": 10**18}, [10**18, 10**30], [10**18 - 1]),
        ({"exclusiveMinimum": 10**18, "maximum": 10**18 + 1, "type": "integer"}, [10**18 + 1], [10**18]),
        ({"enum": [2**53 + 1, 2.0, True]}, [2**53 + 1, 2, 2.0, "true"], [2**53, 1]),
        ({"exclusiveMinimum": 0, "exclusiveMaximum": 0.1}, [0.05, 0.099], [0, 0.1, "0.0" + "9" * 20]),
        ({"minimum": 0, "exclusiveMinimum": True}, [0.5], [0]),
        ({"type": "integer", "multipleOf": 7, "exclusiveMinimum": 0}, [7, 700], [0, 8]),
        (
            {"format": "date"},
            ['"2024-02-29"', '"2000-02-29"'],
            ['"2023-02-29"', '"1900-02-29"', '"0000-01-01"'],
        ),
        (
            {"format": "date-time"},
            ['"2023-12-31T23:59:59Z"'],
            ['"2023-02-29T10:00:00Z"', '"2023-01-01T10:00:60Z"'],
        ),
        ({"format": "time"}, ['"10:00:59.5+01:00"'], ['"10:00:60Z"']),
        ({"format": "hostname"}, ['"a.b"'], ['"' + "a." * 127 + 'a"']),
        ({"minProperties": 2}, ['{"a": 1, "b": {"a": 1}}'], ['{"a": 1, "a": 1}', r'{"a": 1, "\u0061": 1}']),
        ({"properties": {"a": TEXT}}, ['{"b": 1, "a": "x"}'], [r'{"\u0061": 1}', r'{"\n": 1, "\u000a": 1}']),
        (True, [r'[{"a": "\", \"a\": {", "b": ["a", "a"]}, {"a": 1}]'], ['[{"a": {"b": 1}, "a": 1}]']),
        ({"required": ["a"]}, ['{"a": 1, "b": 2}'], ['{"b": 2, "a": 1}']),
        ({"required": ["a"], "additionalProperties": True}, ['{"b": 2, "a": 1}'], ['{"b": 2}']),
        ({"items": [TEXT], "additionalItems": SMALL}, ['["a", 1]'], ['["a", "b"]']),
        ({"$ref": "#/a~1b/0", "a/b": [TEXT]}, ['"a"'], [1]),
    ],
)
def test_only_valid_text_is_a_whole_match(schema, good, bad):
    constraint = schema_constraint(schema)
    assert [text for text in good + bad if completes(constraint, str(text))] == good


def test_a_range_has_just_its_numbers():
    rng = random.Random(0)
    wholes, fractions = (
        ["0", "1", "9", "10", "99", "100", "254"],
        ["", "", ".05", ".1", ".5", ".50", ".55", ".99"],
    )
    texts = [
        "".join(parts) for parts in itertools.product(["", "-"], wholes, fractions) if parts != ("-", "0", "")
    ]
    for _ in range(30):
        low, high = sorted(rng.sample(sorted({*map(Decimal, texts)}), 2))
        ends = rng.choice(["minimum", "exclusiveMinimum"]), rng.choice(["maximum", "exclusiveMaximum"])
        schema = dict(rng.sample([*zip(ends, map(float, (low, high)), strict=True)], rng.randint(1, 2)))
        constraint, is_valid = schema_constraint(schema), Draft202012Validator(schema).is_valid
        for text in rng.sample(texts, 30):
            assert completes(constraint, text) == is_valid(json.loads(text)), (schema, text)


def test_hundreds_of_optional_properties_come_in_any_order():
    names = [f"field_{index}" for index in range(500)]
    constraint = schema_constraint({"properties": dict.fromkeys(names, SMALL), "additionalProperties": False})
    text = json.dumps(dict.fromkeys(random.Random(0).sample(names, 100), 1))
    assert completes(constraint, text)
    assert not completes(constraint, text[:-1] + ", " + text[1:].partition(",")[0] + "}")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "object", "Properties": {}}, "'Properties' at '#' constrains nothing: write properties"),
        (record(a=TEXT | {"max_length": 3}), "'#/properties/a' constrains nothing: write maxLength"),
        ({"type": "object", "propertes": {"a": TEXT}}, "'propertes' at '#' constrains nothing"),
        ({"type": "object", "city": TEXT}, "'city' at '#' constrains nothing"),
        (record(home={"city": "string"}), "'city' at '#/properties/home' constrains nothing"),
        (record(city="string"), "'#/properties/city' must be a schema"),
        ({"type": "object", "required": "city"}, "required at '#' must be a list of names"),
        ({"anyOf": [TEXT, {"$ref": "#"}]}, "'#' is defined by a \\$ref to itself"),
        (record(next={"$ref": "#"}), "Unsatisfiable"),
        ({"$ref": "#/$defs/missing"}, "points to nothing"),
        ({"multipleOf": 0}, "must be above 0"),
        ({"multipleOf": True}, "multipleOf at '#' must be a number"),
        ({"minimum": False}, "minimum at '#' must be a number"),
        ({"maxLength": True}, "maxLength at '#' must be a count"),
        ({"minItems": True}, "minItems at '#' must be a count"),
        ({"patternProperties": {"(?=a)": TEXT}}, "of patternProperties cannot be enforced"),
    ],
)
def test_a_mistaken_schema_is_refused_with_the_place(schema, reason):
    with pytest.raises(ConstraintError, match=reason):
        schema_constraint(schema)
