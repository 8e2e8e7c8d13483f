"""Our own settings, which config.pbtxt holds as Triton `parameters`: how each one's text is read."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from lastword.core import limits
from lastword.core.errors import quoted
from lastword.modelfiles.layout import PRECISIONS

_Parameter = tuple[str, Callable[[str], Any]]  # what it must be, and a reader that gives None if it is not

_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def _whole(low: int, high: float = math.inf) -> _Parameter:
    expected = f"a whole number from {low} " + ("up" if high == math.inf else f"to {high}")
    return expected, lambda text: int(text) if low <= int(text) <= high else None


def _one_of(choices: tuple[str, ...]) -> _Parameter:
    return f"one of {', '.join(choices)}", lambda text: text.lower() if text.lower() in choices else None


_PARAMETERS: Mapping[str, _Parameter] = {
    "source": ("a hub id", lambda text: text or None),
    "precision": _one_of(PRECISIONS),
    "default_version": _whole(1),
    "aliases": ("names, with commas between", lambda text: tuple(re.findall(r"[^\s,]+", text))),
    "context_length": _whole(2),
    "default_max_tokens": _whole(1, limits.MAX_TOKENS),
    "kv_cache_megabytes": _whole(1, 1 << 20),
    "pooling": ("a kind of pooling, such as mean", lambda text: text or None),
    "speculation": ("on or off", lambda text: _SWITCH.get(text.lower())),
    "max_queue_size": _whole(0),
    "max_queue_seconds": (
        "a number of seconds above 0",
        lambda text: float(text) if 0 < float(text) < math.inf else None,
    ),
}


def read_parameter(key: str, text: str) -> Any:
    """None for a key that is meant for some backend of Triton's. One that is nearly ours is a typo."""
    if key not in _PARAMETERS:
        if near := difflib.get_close_matches(key.lower().strip(), _PARAMETERS, n=1, cutoff=0.8):
            raise ValueError(f"there is no parameter {quoted(key)}; did you mean {near[0]}?")
        return None
    expected, read = _PARAMETERS[key]
    with suppress(ValueError):
        if (value := read(text.strip())) is not None:
            return value
    raise ValueError(f"{key} must be {expected}, not {quoted(text)}")
