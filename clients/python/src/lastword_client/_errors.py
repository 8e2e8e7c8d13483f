"""The one error that calls raise."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from lastword_client.v1 import status_pb2


@dataclass(eq=False)
class LastwordError(Exception):
    """A call was refused, or could not be finished."""

    code: grpc.StatusCode
    message: str
    reason: str = ""
    """Why the server refused, such as "MODEL_NOT_FOUND". Empty if it did not say."""
    text: str = ""
    """The text of the deltas that `generate` yielded before the error."""
    token_ids: list[int] = field(default_factory=list)
    """Their ids."""

    def __post_init__(self) -> None:
        self.args = (self.code, self.message)  # pickle makes an exception again from these

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def from_rpc(status: grpc.RpcError) -> LastwordError:
    return LastwordError(status.code(), status.details() or "", _reason(status))


def pushback_of(status: grpc.RpcError) -> float | None:
    """The seconds that the server asks us to wait. A negative number means not to try again."""
    try:
        return int(_trailers(status)["grpc-retry-pushback-ms"]) / 1000
    except (KeyError, ValueError):
        return None


def _reason(status: grpc.RpcError) -> str:
    with suppress(KeyError, DecodeError):
        for detail in status_pb2.Status.FromString(_trailers(status)["grpc-status-details-bin"]).details:
            if detail.type_url.endswith("/google.rpc.ErrorInfo"):
                return status_pb2.ErrorInfo.FromString(detail.value).reason
    return ""


def _trailers(status: grpc.RpcError) -> dict[str, Any]:
    pairs: Any = status.trailing_metadata()  # in a different container for asyncio
    return dict(iter(pairs or ()))
