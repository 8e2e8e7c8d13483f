"""Puts small questions to llguidance, with bytes for tokens and so with no model."""

import functools
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLParserLimits, LLTokenizer


def limits() -> "LLParserLimits":
    """A row has an item for each choice at that point. Time is limited elsewhere."""
    from llguidance import LLParserLimits

    # Verbose errors quote the answer, and would carry it into the log.
    return LLParserLimits(
        max_items_in_row=100_000, step_max_items=2_000_000, step_lexer_fuel=2_000_000, verbose_errors=False
    )


def byte_matcher(definition: str) -> "LLMatcher":
    from llguidance import LLMatcher

    return LLMatcher(_bytes(), definition, log_level=0, limits=limits())


class Questions:
    """Remembers the answers, for as long as one translation takes."""

    def __init__(self) -> None:
        self._matcher = functools.cache(byte_matcher)
        self._fault = functools.cache(_fault)

    def fault_of(self, schema: dict[str, Any]) -> str:
        return self._fault(_definition(schema))

    def allows(self, schema: dict[str, Any], text: str) -> bool:
        data = list(text.encode())
        return self._matcher(_definition(schema)).validate_tokens(data) == len(data)

    def is_empty(self, terminal: str) -> bool:
        matcher = self._matcher(f"start: TERMINAL\nTERMINAL: {terminal}")
        matcher.compute_bitmask()
        return matcher.get_error().startswith("NoExtension")


def _definition(schema: dict[str, Any]) -> str:
    return json.dumps({"grammars": [{"json_schema": schema}]})


def _fault(definition: str) -> str:
    from llguidance import LLMatcher

    return LLMatcher.validate_grammar(definition)


@functools.cache
def _bytes() -> "LLTokenizer":
    from llguidance import LLTokenizer

    return LLTokenizer("byte")
