"""Bounds what is counted by version, which would otherwise grow with every rollout."""

from collections import defaultdict
from collections.abc import Callable

from lastword.repository.catalog import Catalog

_KEPT = (
    2  # of a model's unloaded versions, so that their last counts are scraped, and a rollback finds its own
)


class CountedVersions:
    def __init__(self, catalog: Catalog, forget: Callable[[str, int], object]) -> None:
        self._catalog = catalog
        self._forget = forget
        self._numbers = defaultdict[str, list[int]](list)

    def add(self, model: str, version: int) -> None:
        """A version that is counted for the first time has the oldest unloaded ones forgotten."""
        numbers = self._numbers[model]
        if not version or version in numbers:
            return
        loaded = {runner.model.version for runner in self._catalog.runners if runner.model.name == model}
        for number in [number for number in numbers if number not in loaded][:-_KEPT]:
            numbers.remove(number)
            self._forget(model, number)
        numbers.append(version)
