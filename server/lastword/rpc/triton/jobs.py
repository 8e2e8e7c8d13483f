"""What the jobs share. A job is one request's translation into a call of ours, and its replies' back.

Making a job checks the request. Running it yields each response with whether it is the final one, or
raises a Refusal in place of the final one, so a cut answer never ends as a whole one does.
"""

from collections.abc import AsyncGenerator

from lastword.core.errors import Reason, Refusal, invalid, quoted
from lastword.modelfiles.layout import parse_version
from lastword.rpc.triton import protocol_pb2 as triton

Responses = AsyncGenerator[tuple[triton.ModelInferResponse, bool]]


def version_number(text: str) -> int | None:
    number = parse_version(text)
    if text and number is None:
        raise invalid("model_version", f"must be a version's number or empty, not {quoted(text)}")
    return number


def timed_out() -> Refusal:
    return Refusal(Reason.QUEUE_TIMEOUT, "Request timeout expired")  # in Triton's words
