"""The headers of a call."""

import re
from collections.abc import Iterable

Pairs = Iterable[tuple[str, str | bytes]]
Metadata = tuple[tuple[str, str | bytes], ...]


def authorization(api_key: str | None) -> Metadata:
    if api_key and not re.fullmatch(r"[!-~]+", api_key):
        raise ValueError("api_key must be printable ASCII, with no space or line break")
    return (("authorization", f"Bearer {api_key}"),) if api_key else ()


def checked(pairs: Pairs | None) -> Metadata:
    """gRPC would report a bad pair as a failure of the call, and with its value, which may be a secret."""
    metadata = tuple((key.lower(), value) for key, value in pairs or ())
    for key, value in metadata:
        if not re.fullmatch(r"[a-z0-9_.-]+", key):
            raise ValueError(f"the metadata key {key!r} may have only letters, digits and any of _.-")
        if key.endswith("-bin"):
            if not isinstance(value, bytes):
                raise ValueError(f"the metadata {key!r} must be bytes")
        elif not (isinstance(value, str) and re.fullmatch(r"[ -~]*", value)):
            raise ValueError(f"the metadata {key!r} must be printable ASCII: for bytes, end the key in -bin")
    return metadata
