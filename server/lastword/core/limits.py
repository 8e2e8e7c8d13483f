"""The most that requests may ask. Each is checked before the work that it bounds."""

MESSAGE_BYTES = 16 << 20
BULK_BYTES = 32 << 10
"""A larger request is read on threads kept for large ones, so that it delays no small one."""
CALLS_BEING_PREPARED = 1024
"""Calls that wait to be tokenized, or for a model to load on demand."""
MAX_TOKENS = 65_536
TEXTS = 16_384
LOGPROBS = 20
STOP_STRINGS = 256
STOP_TOKEN_IDS = 4096
LOGIT_BIASES = 4096
MESSAGES = 65_536
TOOLS = 128
CHOICES = 4096
SCHEMA_BYTES = 256 << 10
"""For a JSON schema, for all tools together, and for all choices together."""
GRAMMAR_BYTES = 64 << 10
"""For a grammar and a regular expression."""
JSON_DEPTH = 64
SHORT_TEXT_BYTES = 1024
"""For a request id, a salt, a stop string and a biased text."""


def prompt_bytes(context_length: int) -> int:
    """Far more than any text that fits the context."""
    return max(1 << 20, 32 * context_length)
