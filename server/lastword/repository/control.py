"""What the services may ask of the model repository."""

from typing import Protocol

from lastword.repository.catalog import Entry


class Control(Protocol):
    """The work goes on if the caller leaves. None of these downloads anything."""

    async def refresh(self) -> None:
        """Makes the catalog list what is in the repository now, where the control mode allows that."""

    async def load(self, entry: Entry) -> None: ...

    async def unload(self, entry: Entry) -> None: ...

    async def demand(self, entry: Entry) -> None:
        """Loads a model for a request. A failure shows in the entry's state."""

    def keep(self, entry: Entry, idle_seconds: float) -> None:
        """Sets how long a model stays loaded unused, if it was loaded on demand."""
