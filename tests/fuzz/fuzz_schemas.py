"""JSON schemas, as constraints and as tools in each notation. What is written to them must be valid."""

import contextlib
import json
import random
import re

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry
from referencing.exceptions import Unresolvable

from lastword.core.constraint import ConstraintError
from lastword.core.errors import Refusal
from tests.fuzz.byte_model import byte_model, written
from tests.fuzz.mutations import words_in
from tests.support.answers import read, request_of
from tests.support.constrained import strictly_parsed
from tests.support.formats import FORMATS
from tests.support.schemas import SCHEMAS, record
from tests.text.test_schema_properties import random_schema

WORDS = [*words_in("text/grammar/schema/words.py", "text/grammar/schema/parser.py"), "#", "^a+$", "(", "x"]


def seeds():
    rng = random.Random(0)
    return map(json.dumps, [*SCHEMAS, *(record(x=random_schema(rng)) for _ in range(30))])


def check(text):
    rng = random.Random(text)
    name, is_strict = rng.choice([None, None, "mistral", "gemma", "qwen_coder", "lfm2"]), rng.random() < 0.7
    tool = {"name": "f", "parameters": text, "strict": is_strict}
    as_tool = {"tools": [tool], "tool_choice": "f"}
    fields = as_tool if name else {"json_schema": text, "lenient_json_schema": not is_strict}
    try:
        request = request_of(byte_model(FORMATS[name or "olmo"].template), **fields)
    except Refusal:
        return
    try:
        answer, outcome = written(request, "", rng)
    except ConstraintError as error:
        if "one token took" not in str(error):
            raise
        return
    if outcome:
        value = read(request, answer).calls[0][1] if name else strictly_parsed(answer)
        if is_strict and text:
            _check_valid(json.loads(text), value)


def _check_valid(schema, value):
    """Where `jsonschema` can say. It reads patterns as Python does, and divides floats."""
    if not re.search(r'"(pattern|patternProperties|multipleOf|nullable|\$schema)"', json.dumps(schema)):
        with contextlib.suppress(SchemaError, Unresolvable, RecursionError):
            Draft202012Validator.check_schema(schema)
            Draft202012Validator(schema, registry=Registry()).validate(value)  # it fetches nothing
