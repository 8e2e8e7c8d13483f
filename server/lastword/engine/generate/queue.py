"""The order in which waiting work runs: by priority, then by arrival, starving nobody."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

MAX_OVERTAKES = 32
"""Once this many later arrivals have gone ahead of an item, no more can."""

Item = TypeVar("Item")


@dataclass
class _Place(Generic[Item]):
    item: Item
    priority: int
    overtakes_left: int


class FairQueue(Generic[Item]):
    def __init__(self) -> None:
        self._places: deque[_Place[Item]] = deque()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Item]:
        return (place.item for place in self._places)

    def add(self, item: Item, priority: int) -> None:
        index = len(self._places)
        for place in reversed(self._places):
            if place.priority >= priority or not place.overtakes_left:
                break
            place.overtakes_left -= 1
            index -= 1
        self._places.insert(index, _Place(item, priority, MAX_OVERTAKES))

    def put_back(self, item: Item) -> None:
        """For work that had already begun: it goes first and stays there."""
        self._places.appendleft(_Place(item, 0, overtakes_left=0))

    def remove(self, item: Item) -> None:
        del self._places[next(index for index, other in enumerate(self) if other is item)]
