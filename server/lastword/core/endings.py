"""Why a stream ends."""

import enum
from dataclasses import dataclass

from lastword.core.errors import first_line


class StopReason(enum.Enum):
    EOS = enum.auto()
    STOP_STRING = enum.auto()
    STOP_TOKEN = enum.auto()
    MAX_TOKENS = enum.auto()
    CONTEXT_FULL = enum.auto()
    CONSTRAINT_COMPLETE = enum.auto()
    TOOL_CALLS = enum.auto()
    COMPLETE = enum.auto()
    TIME_LIMIT = enum.auto()
    SHUTDOWN = enum.auto()
    ERROR = enum.auto()

    @property
    def is_interruption(self) -> bool:
        """Whether the answer was cut by the server, and another one could carry on with it."""
        return self in (StopReason.SHUTDOWN, StopReason.ERROR)


@dataclass(frozen=True)
class Ending:
    reason: StopReason
    stop_string: str | None = None
    stop_token_id: int | None = None
    error: str = ""


def ending_for(error: Exception, culprit: str = "the server") -> Ending:
    return Ending(StopReason.ERROR, error=f"{culprit} failed: {first_line(error)}")
