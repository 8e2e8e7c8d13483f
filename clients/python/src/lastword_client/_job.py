"""What a call is to get done, over however many attempts. A job does no I/O."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import grpc
from google.protobuf.message import Message

from lastword_client._errors import LastwordError

Response = TypeVar("Response", bound=Message)


class Job(ABC, Generic[Response]):
    is_streamed = True

    def __init__(self, method: str, response_type: type[Response]) -> None:
        self.path = f"/lastword.v1.InferenceService/{method}"
        self.response_type = response_type
        self.is_whole = False

    @abstractmethod
    def next_request(self) -> Message:
        """Asks for all that is still missing."""

    @abstractmethod
    def receive(self, response: Response) -> bool:
        """Records a response, and says whether the caller should see it."""

    def start_over(self) -> bool:
        """Forgets what ties it to one version of the model, if it can. Says whether it did."""
        return False

    def error_despite_ok(self) -> LastwordError:
        """For a stream whose status is OK although it was cut, as by a proxy."""
        return LastwordError(grpc.StatusCode.UNAVAILABLE, "the stream ended before the reply was whole")

    def with_progress(self, error: LastwordError) -> LastwordError:
        return error


class Unary(Job[Response]):
    is_streamed = False

    def __init__(self, method: str, response_type: type[Response], request: Message) -> None:
        super().__init__(method, response_type)
        self._request = request

    def next_request(self) -> Message:
        return self._request

    def receive(self, response: Response) -> bool:
        self.is_whole = True
        return True
