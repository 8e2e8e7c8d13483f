"""The log: one line for each event, as text or as JSON, on standard error."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

from lastword.observe.stderr import StderrHandler
from lastword.service import Call

log = logging.getLogger(__name__)

_BARE_WORD = re.compile(r"[\w./:@+-]+", re.ASCII)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-.*")


def configure_logging(log_format: str) -> StderrHandler:
    handler = StderrHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("lastword").setLevel(logging.INFO)
    logging.captureWarnings(True)
    # No line names its source, thread or process, so they need not be found.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    return handler


class RequestLog:
    def call_ended(self, call: Call) -> None:
        # A refusal's message may quote the request, so only its reason is logged.
        trace = _TRACEPARENT.fullmatch(call.trace_headers.get("traceparent", ""))
        queue, _, total = call.microseconds
        fields = {
            "id": call.request_id,
            "method": call.method,
            "model": call.model,
            "version": call.model_version or None,
            "key": call.key_name,
            "outcome": call.outcome,
            "reason": call.refusal and call.refusal.reason.name,
            "field": call.refusal and call.refusal.field,
            "error": call.ending and call.ending.error,
            "prompt_tokens": call.usage.prompt_token_count,
            "cached_tokens": call.usage.cached_token_count,
            "completion_tokens": call.usage.completion_token_count,
            "truncated_tokens": call.usage.truncated_token_count or None,
            "dropped_messages": call.usage.dropped_message_count or None,
            "resumed_tokens": call.resumed_token_count or None,
            "queue_ms": call.started_at and queue // 1000,
            "total_ms": total // 1000,
            "trace_id": trace and trace[1],
        }
        level = logging.ERROR if call.outcome == "ERROR" else logging.INFO
        log.log(level, "request", extra={"fields": {k: v for k, v in fields.items() if v not in (None, "")}})


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        """Whatever could pass for a new line or another field is escaped."""
        if not (line := super().formatMessage(record)).isprintable():
            line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        for name, value in _fields(record).items():
            is_bare = isinstance(value, int) or _BARE_WORD.fullmatch(str(value))
            line += f" {name}={value if is_bare else json.dumps(value)}"
        return line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "message": record.getMessage(), **_fields(record)}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return getattr(record, "fields", {})
