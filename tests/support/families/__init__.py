"""A file of cases for each family of decoders. They all go through the same tests.

`TINY` has settings that are laid over `tiny.LLAMA`, with all that sets the family apart. `PUBLISHED` has, by
hub id, the figures of a real config.json, with its sizes cut. A vision tower's must be cut too, since
transformers builds it. Windows are 12 tokens.
"""

import importlib
import pkgutil

from tests.support.tiny import LLAMA

_FILES = [importlib.import_module(file.name) for file in pkgutil.iter_modules(__path__, f"{__name__}.")]

TINY = {name: LLAMA | settings for file in _FILES for name, settings in file.TINY.items()}
PUBLISHED = {name.split("/")[-1]: config for file in _FILES for name, config in file.PUBLISHED.items()}
CASES = TINY | PUBLISHED
"""Each a whole config.json."""
