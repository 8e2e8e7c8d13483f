"""The two ways in which we say no: to a caller, and to whoever provides a model."""

import enum
from typing import Self

_QUOTED_CHARACTERS = 80


class Reason(enum.Enum):
    """Why a call is refused. The names reach callers, in google.rpc.ErrorInfo."""

    INVALID_FIELD = enum.auto()
    PROMPT_TOO_LONG = enum.auto()
    MODEL_NOT_FOUND = enum.auto()
    MODEL_FAILED = enum.auto()
    MODEL_NOT_LOADED = enum.auto()
    CONTROL_DISABLED = enum.auto()
    UNSUPPORTED_BY_MODEL = enum.auto()
    FINGERPRINT_MISMATCH = enum.auto()
    QUEUE_FULL = enum.auto()
    QUEUE_TIMEOUT = enum.auto()
    MODEL_LOADING = enum.auto()
    DRAINING = enum.auto()
    KEY_INVALID = enum.auto()
    ADMIN_KEY_NEEDED = enum.auto()
    STEP_FAILED = enum.auto()
    """For a unary call, which has no `done` to say so."""


class Refusal(Exception):
    """A call will not start. The message is short and says what would work."""

    def __init__(self, reason: Reason, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.field = field

    def reworded(self, message: str, field: str) -> Self:
        """A copy of the same class, whatever its constructor takes."""
        copy = self.__new__(type(self), message)
        vars(copy).update(vars(self), field=field)
        return copy


class TooLong(Refusal):
    """With its sizes, by which clients shorten a conversation. Some texts are refused uncounted."""

    def __init__(self, message: str, field: str, context_length: int, token_count: int | None = None) -> None:
        super().__init__(Reason.PROMPT_TOO_LONG, message, field=field)
        self.context_length = context_length
        self.token_count = token_count


class ModelError(Exception):
    """A model cannot be built or loaded. The message is one line that names the cause."""


def invalid(field: str, complaint: str) -> Refusal:
    return Refusal(Reason.INVALID_FIELD, f"{field} {complaint}", field=field)


def quoted(text: str) -> str:
    """Users' text, made short and printable enough for a status or a log line."""
    return repr(text[:_QUOTED_CHARACTERS]) + ("..." if len(text) > _QUOTED_CHARACTERS else "")


def sized(byte_count: float) -> str:
    if byte_count >= 1e9:
        return f"{byte_count / 1e9:,.1f} GB"
    return f"{byte_count / 1e6:.0f} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:.0f} kB"


def forget_frames(error: BaseException) -> None:
    """An error that is kept leads to its frames and they back to it, which would keep a large request too."""
    error.__traceback__ = error.__context__ = error.__cause__ = None


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:400] or type(error).__name__
