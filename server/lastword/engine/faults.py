"""Keeps one request's fault from the others in its step."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from lastword.core.endings import Ending, ending_for

Item = TypeVar("Item")
Result = TypeVar("Result")


def together_or_alone(
    run: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> list[Result | Ending]:
    """A result for each item. If they fail together, each runs alone, to find whose fault it was."""
    try:
        return list(run(items)) if items else []
    except Exception as error:
        if len(items) == 1:
            return [ending_for(error, "the model")]
    return [result for item in items for result in together_or_alone(run, [item])]
