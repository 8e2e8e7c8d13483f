"""Text inside a field that clients take to be opaque and send back. It is how we do without storing anything.

Nothing is secret or signed, since a caller may write any history that it likes anyway.
"""

import base64

_MARK = "lastword:"


def seal(text: str) -> str:
    return base64.b64encode((_MARK + text).encode()).decode()


def unseal(opaque: str) -> str:
    """Empty for what another server made."""
    try:
        text = base64.b64decode(opaque, validate=True).decode()
    except ValueError:
        return ""
    return text.removeprefix(_MARK) if text.startswith(_MARK) else ""
