"""What each key has lately used of an engine. Of two that want the next step, the one that used less gets it.

Use fades as further work is done, and not with time. So an idle key has used nothing and can bank no more
than that, a busy one waits for a newcomer for about one half-life, and few keys are ever remembered.
"""

from collections.abc import Hashable, Iterable

_HALF_LIFE_STEPS = 4


class Ledger:
    """Amounts are in tokens."""

    def __init__(self, step_tokens: int) -> None:
        self._half_life = _HALF_LIFE_STEPS * step_tokens
        self._used: dict[Hashable, float] = {}

    def __getitem__(self, key: Hashable) -> float:
        return self._used.get(key, 0)

    def __len__(self) -> int:
        return len(self._used)

    def charge(self, step: Iterable[tuple[Hashable, float]]) -> None:
        charges = list(step)
        fading = 0.5 ** (sum(amount for _, amount in charges) / self._half_life)
        self._used = {key: left for key, used in self._used.items() if (left := used * fading) >= 0.5}
        for key, amount in charges:
            self._used[key] = self[key] + amount

    def clear(self) -> None:
        """For an engine that falls idle: nobody is waiting, so nobody owes anything."""
        self._used = {}
