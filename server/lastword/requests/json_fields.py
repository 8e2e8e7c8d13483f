"""Reads the fields that hold JSON as text."""

import json
from typing import Any

from lastword.core import limits
from lastword.core.errors import first_line, invalid


def read_object(field: str, text: str) -> dict[str, Any]:
    if not isinstance(value := read_json(field, text), dict):
        raise invalid(field, "must be a JSON object")
    return value


def read_json(field: str, text: str) -> Any:
    too_deep = invalid(field, f"may nest at most {limits.JSON_DEPTH} levels deep")
    try:
        value = json.loads(text)
        # Python also reads NaN and lone surrogates, which nothing after it can take.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise invalid(field, f"is not JSON: {first_line(error)}") from None
    if _depth(value) > limits.JSON_DEPTH:
        raise too_deep
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    return depth
