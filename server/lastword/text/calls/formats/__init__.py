"""A file for each call format, which names it FORMAT. A tag that may be a control token also goes in TAGS."""

import importlib
import pkgutil

from lastword.text.calls.format import CallFormat


def find_format(trial_prompt: str) -> CallFormat | None:
    """The one in which a chat template wrote its trial call, if we know it."""
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return next((module.FORMAT for module in modules if module.FORMAT.is_used_in(trial_prompt)), None)
