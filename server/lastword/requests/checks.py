"""Checks on single fields. Each refusal names the field and says what would work."""

import json
from collections.abc import Sequence
from typing import Any

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, TooLong, first_line, invalid, quoted
from lastword.core.limits import check_bytes
from lastword.requests.model import Model
from lastword.system.stopping import may_stop

_IDS_AT_ONCE = 1 << 16  # the GIL is held meanwhile


def check_text_size(field: str, size: int, model: Model) -> None:
    try:
        check_bytes(field, size, limits.prompt_bytes(model.context_length))
    except Refusal as refusal:
        raise TooLong(str(refusal), field, model.context_length) from None


def check_fingerprint(field: str, fingerprint: str, model: Model) -> None:
    if fingerprint not in ("", model.fingerprint):
        raise Refusal(
            Reason.FINGERPRINT_MISMATCH,
            f"{field} is {quoted(fingerprint)}, but {model.name}:{model.version} has {model.fingerprint}: "
            "name the version that has it, or start again",
            field=field,
        )


def check_token_id(field: str, token_id: int, vocabulary: int) -> None:
    if not 0 <= token_id < vocabulary:
        raise invalid(field, f"holds the id {token_id}, but this model's ids are 0 to {vocabulary - 1}")


def check_token_ids(field: str, token_ids: Sequence[int], vocabulary: int) -> None:
    for start in range(0, len(token_ids), _IDS_AT_ONCE):
        may_stop()
        some = token_ids[start : start + _IDS_AT_ONCE]
        check_token_id(field, min(some), vocabulary)
        check_token_id(field, max(some), vocabulary)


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
