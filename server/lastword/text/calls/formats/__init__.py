"""A file for each family's format, which lists it, or its variants, as FORMATS."""

import functools
import importlib
import pkgutil

from lastword.text.calls.format import CallFormat


@functools.cache
def known_formats() -> tuple[CallFormat, ...]:
    names = (f"{__name__}.{found.name}" for found in pkgutil.iter_modules(__path__))
    return tuple(each for name in names for each in importlib.import_module(name).FORMATS)
