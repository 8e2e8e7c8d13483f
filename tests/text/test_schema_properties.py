"""Random schemas, against the `jsonschema` package."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from lastword.core.constraint import ConstraintError
from lastword.text.grammar.schema.relaxing import ever_looser, relaxed
from tests.support.constrained import babble, completes, schema_constraint, shuffled, strictly_parsed
from tests.support.schemas import SCHEMAS

NAMES = ["a", "ab", "b", "title", 'q"\n', "é"]
SCALARS = [None, True, False, 0, 1, -3, 12, 2.5, "", "a", "ab", "2024-02-29", "2023-02-29", 'b"{,']
FAVOURITES = [
    *'{}[],:"\\-.0129abu',
    '{"',
    '":',
    '",',
    '","',
    '"}',
    ' "',
    '":"',
    "ab",
    "title",
    "null",
    "true",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def some(rng, options, most=3):
    return rng.sample(options, rng.randint(1, most))


def random_value(rng, depth=2):
    match rng.randrange(4) if depth else 0:
        case 0:
            return rng.choice(SCALARS)
        case 1:
            return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}


def random_schema(rng, depth=2):
    def inner():
        return (
            rng.choice([True, False, {"$ref": "#"}]) if rng.random() < 0.2 else random_schema(rng, depth - 1)
        )

    def branches():
        return [random_schema(rng, depth - 1) for _ in range(rng.randint(1, 3))]

    flat = [
        lambda: {"type": some(rng, TYPES)},
        lambda: {"enum": [random_value(rng, 1) for _ in range(4)]},
        lambda: {
            rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): rng.choice(
                [0, 1, 2.5]
            )
        },
        lambda: {"type": "integer", "multipleOf": rng.choice([2, 3])},
        lambda: {rng.choice(["minLength", "maxLength", "minItems", "maxItems"]): rng.randrange(3)},
        lambda: {"type": "string"} | rng.choice([{"pattern": "^a"}, {"pattern": "b"}, {"format": "date"}]),
    ]
    of_objects = [
        lambda: {"properties": {name: inner() for name in some(rng, NAMES)}},
        lambda: {"required": some(rng, NAMES, 2)},
        lambda: {rng.choice(["minProperties", "maxProperties"]): rng.randrange(4)},
        lambda: {
            "patternProperties": {each: inner() for each in some(rng, ["^a", "b$", "^(a|b)$", "i|^b"], 2)}
        },
    ]
    nested = [
        # Unless others are invited, they must wait for the required keys.
        lambda: merged(some(rng, of_objects)) | {"type": "object", "additionalProperties": inner()},
        lambda: merged(some(rng, of_objects)) | {"additionalProperties": rng.random() < 0.5},
        lambda: {"type": "array", "items": inner(), "prefixItems": [inner()][: rng.randrange(2)]},
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): branches()},
    ]
    return merged(some(rng, nested * 3 + flat if depth > 0 else flat, 2))


def merged(makers):
    return {keyword: value for make in makers for keyword, value in make().items()}


def guide_or_refusal(schema):
    try:
        return schema_constraint(schema)
    except ConstraintError as error:
        return str(error)


def check_schema(schema, rng):
    """Gives how many valid values were tried."""
    is_valid = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid
    values = [random_value(rng) for _ in range(30)]
    if "patternProperties" in str(schema):  # beside which an unlisted key can have no escapes
        values = [value for value in values if "\\n" not in json.dumps(value)]
    if isinstance(constraint := guide_or_refusal(schema), str):
        assert "Use anyOf" in constraint or (
            "Unsatisfiable" in constraint and not any(map(is_valid, values))
        ), schema
        return 0
    for text in filter(None, (babble(constraint, rng, FAVOURITES, 60) for _ in range(3))):
        assert is_valid(strictly_parsed(text)), (schema, text)
    for value in values:
        text = json.dumps(shuffled(value, rng), ensure_ascii=False)
        assert completes(constraint, text) == is_valid(value), (schema, text)
    return sum(map(is_valid, values))


@pytest.mark.parametrize("seed", range(3))
def test_a_text_is_a_whole_match_just_if_it_is_valid_whatever_the_order_of_its_keys(seed):
    rng = random.Random(seed)
    assert sum(check_schema(random_schema(rng), rng) for _ in range(25)) > 50


def with_hard_keywords(schema, rng):
    """Some of its schemas get a keyword that cannot be enforced."""
    if not isinstance(schema, dict):
        return schema
    hard = {
        "uniqueItems": True,
        "not": random_schema(rng, 0),
        "propertyNames": {"maxLength": 1},
        "pattern": "^(?!b)",
        "format": "url",
        "patternProperties": {"^(?=a)": random_schema(rng, 0), "^t": random_schema(rng, 0)},
        "dependentRequired": {"a": ["b"]},
        "unevaluatedProperties": False,
        "oneOf": [random_schema(rng, 0), random_schema(rng, 0)],
    }
    changed = schema | dict(rng.sample([*hard.items()], rng.randrange(3)))
    for word in ("items", "additionalProperties"):
        changed |= {word: with_hard_keywords(schema[word], rng)} if word in schema else {}
    return changed


@pytest.mark.parametrize("seed", range(2))
def test_a_relaxed_schema_compiles_and_allows_every_valid_value(seed):
    rng, tried = random.Random(seed), 0
    for _ in range(25):
        schema = with_hard_keywords(random_schema(rng), rng)
        is_valid = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid
        values = [value for value in (random_value(rng) for _ in range(30)) if is_valid(value)]
        objects = [value for value in values if isinstance(value, dict)]
        for looser in ever_looser(schema):
            assert all(map(Draft202012Validator(looser).is_valid, objects)), (schema, looser)
        if isinstance(constraint := guide_or_refusal(relaxed(schema)), str):
            assert ("Unsatisfiable" in constraint, values) == (True, []), schema
        for text in (json.dumps(value, ensure_ascii=False) for value in values):
            tried += 1
            assert completes(constraint, text) or ("patternP" in str(schema) and "\\n" in text), (
                schema,
                text,
            )
    assert tried > 50


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_a_match_is_still_one_with_its_keys_in_another_order(schema):
    rng, constraint = random.Random(0), schema_constraint(schema)
    texts = list(filter(None, (babble(constraint, rng, FAVOURITES) for _ in range(4))))
    assert texts
    for value in map(strictly_parsed, texts):
        Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)
        assert completes(constraint, json.dumps(shuffled(value, rng), ensure_ascii=False))
