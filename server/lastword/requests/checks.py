"""Checks on single fields. Each refusal names the field and says what would work."""

import math
from collections.abc import Sequence, Sized

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, invalid, quoted
from lastword.requests.model import Model


def check_range(field: str, value: float, low: float = -math.inf, high: float = math.inf) -> None:
    if not math.isfinite(value):
        raise invalid(field, f"must be finite, not {value}")
    if not low <= value <= high:
        allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise invalid(field, f"must be {allowed}, not {value:,}")


def check_count(field: str, items: Sized, limit: int) -> None:
    if len(items) > limit:
        raise invalid(field, f"may have at most {limit:,} entries, not {len(items):,}")


def check_bytes(field: str, size: int, limit: int) -> None:
    if size > limit:
        raise invalid(field, f"may have at most {limit:,} bytes, not {size:,}")


def check_short_text(field: str, text: str) -> None:
    check_bytes(field, len(text.encode()), limits.SHORT_TEXT_BYTES)


def check_text_size(field: str, size: int, model: Model) -> None:
    try:
        check_bytes(field, size, limits.prompt_bytes(model.context_length))
    except Refusal as refusal:
        raise Refusal(Reason.PROMPT_TOO_LONG, str(refusal), field=field) from None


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
    if token_ids:
        check_token_id(field, min(token_ids), vocabulary)
        check_token_id(field, max(token_ids), vocabulary)
