"""Marks that we put into what a template is given, and find again in what it writes."""

import secrets


def secret_mark() -> str:
    """Digits pass through any filter unchanged, and callers cannot guess these."""
    return str(10**19 + secrets.randbelow(10**19))
