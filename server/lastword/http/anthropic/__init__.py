"""Anthropic's Messages API. Its list of models is at OpenAI's path, and so shares that reply."""

from http import HTTPStatus

from lastword.http.anthropic import routes
from lastword.http.anthropic.errors import OVERLOADED, error_body
from lastword.http.body import EVENT_STREAM
from lastword.http.exchange import Dialect, Route

ANTHROPIC = Dialect(
    prefix="/v1/messages",
    routes=(
        Route("POST", "/v1/messages", routes.create, "Generate"),
        Route("POST", "/v1/messages/count_tokens", routes.count_tokens, "Tokenize"),
    ),
    error=error_body,
    stream_type=EVENT_STREAM,
    own_statuses={HTTPStatus.SERVICE_UNAVAILABLE: OVERLOADED},
    repeats_request_id=True,
)
