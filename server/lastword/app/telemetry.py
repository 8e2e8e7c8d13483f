"""Starts tracing if OpenTelemetry's variables ask for it. If they do not, its SDK is never imported."""

import logging
import os
from typing import TYPE_CHECKING

from lastword.core.errors import first_line

if TYPE_CHECKING:
    from lastword.observe.tracing import Tracing

log = logging.getLogger(__name__)

# Without one of these, the SDK's default would have us call localhost unasked.
_ASKING = (
    "EXPORTER_OTLP_ENDPOINT",
    "EXPORTER_OTLP_TRACES_ENDPOINT",
    "TRACES_EXPORTER",
    "CONFIG_FILE",
)


def start_tracing() -> "Tracing | None":
    """As the specification says, a bad setting is logged and stops nothing else."""
    is_off = _setting("SDK_DISABLED") == "true" or _setting("TRACES_EXPORTER") == "none"
    if is_off or not any(map(_setting, _ASKING)):
        return None
    try:
        from lastword.observe.tracing import Tracing

        return Tracing()
    except ImportError:
        log.warning("OpenTelemetry is configured, but no spans are sent without lastword's `otel` extra")
    except Exception as error:  # the SDK has no type of its own for them
        log.error("no spans are sent, since OpenTelemetry's settings are wrong: %s", first_line(error))
    return None


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
