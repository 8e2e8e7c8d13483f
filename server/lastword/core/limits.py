"""The most that requests may ask, each checked before the work that it bounds.

A refusal names the field and says what would work.
"""

import math
from collections.abc import Sized

from lastword.core.errors import invalid

MESSAGE_BYTES = 32 << 20
PARSED_BYTES = 96 << 20
"""For a gRPC request, as rpc/wire.py weighs it."""
WHOLE_ANSWER_BYTES = 64 << 20
"""For the messages of answers that a front gathers into one reply. Only logprobs can come to that."""
TRITON_LOGPROBS_BYTES = 32 << 20
"""For the JSON in one response."""
MAX_TOKENS = 65_536
TEXTS = 16_384
LOGPROBS = 100
PROMPT_LOGPROBS = 20
STOP_STRINGS = 256
STOP_TOKEN_IDS = 4096
LOGIT_BIASES = 4096
MESSAGES = 65_536
TOOLS = 512
TOOL_BYTES = 512 << 10
"""For all together. Real tools of that size fill a context of 128K, and take seconds to compile."""
CHOICES = 4096
SCHEMA_BYTES = 256 << 10
"""For a JSON schema, and for all choices together."""
GRAMMAR_BYTES = 64 << 10
"""For a grammar and a regular expression."""
JSON_DEPTH = 64
SHORT_TEXT_BYTES = 1024
"""For a request id, a salt, a stop string and a biased text."""
IMAGES = 128
IMAGE_PIXELS = 8192 * 8192
"""Above the 50 and 64 megapixels of phones' cameras."""
WEBP_PIXELS = 4096 * 4096
"""Pillow decodes a WebP into four copies."""
IMAGE_SIDE = 32_768
PIXEL_BYTES_PER_REQUEST = 128 << 20
"""For a prompt's images, as resized for the model."""

# What keys share (service/budget.py). One key gets at most half of each.
REQUEST_BYTES = 128 << 20
ARRIVING_BYTES = 136 << 20
UNREAD_BYTES = 192 << 20
PIXEL_BYTES = 320 << 20
CALLS_BEING_PREPARED = 2048
"""With those that wait for that, or for a model to load on demand."""
CALLS_ARRIVING = 8192
"""gRPC calls whose request is yet to be received."""
REQUESTS_RECEIVED_AT_ONCE = 8
REQUESTS_DECOMPRESSED_AT_ONCE = 2
PREPARING_THREADS = 4
"""For quick work, and as many again for long work."""

SMALL_REQUEST_BYTES = 32 << 10
"""The part of each request that REQUEST_BYTES does not count."""
WHOLE_BODY_BYTES = 8 << 20
"""A longer HTTP reply is encoded as it is read, and so has no Content-Length."""
QUICK_SECONDS = 0.05
BULK_BYTES = 256 << 10
"""A larger request is long work from the start."""
SILENT_SECONDS = 10
IDLE_SECONDS = 620
"""Between a connection's requests. Load balancers want to be the first to close, and some wait 600."""


def prompt_bytes(context_length: int) -> int:
    """Far more than any text that fits the context."""
    return max(1 << 20, 32 * context_length)


def check_range(field: str, value: float, low: float = -math.inf, high: float = math.inf) -> None:
    if not math.isfinite(value):
        raise invalid(field, f"must be finite, not {value}")
    if not low <= value <= high:
        allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise invalid(field, f"must be {allowed}, not {value:,}")


def check_count(field: str, items: Sized, limit: int) -> None:
    if len(items) > limit:
        raise invalid(field, f"may have at most {limit:,} entries, not {len(items):,}")


def check_bytes(field: str, size: int, limit: int) -> None:
    if size > limit:
        raise invalid(field, f"may have at most {limit:,} bytes, not {size:,}")


def check_short_text(field: str, text: str) -> None:
    check_bytes(field, len(text.encode()), SHORT_TEXT_BYTES)
