"""The models that this replica knows, the state of each, and which one a request means."""

import asyncio
import enum
import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from lastword.core.errors import Reason, Refusal, invalid, quoted
from lastword.core.requests import Task
from lastword.hosting.runner import Runner
from lastword.hosting.version import Version
from lastword.modelfiles.layout import parse_version

log = logging.getLogger(__name__)

_LISTED_CHARACTERS = 400


class State(enum.Enum):
    LOADING = enum.auto()
    READY = enum.auto()
    FAILED = enum.auto()
    UNLOADED = enum.auto()


@dataclass
class Entry:
    name: str
    aliases: tuple[str, ...] = ()
    default_version: int | None = None
    versions: dict[int, Version] = field(default_factory=dict)
    has_tower: bool = False
    likely_tasks: frozenset[Task] = frozenset(Task)
    """What it may turn out to do, while it is not loaded."""
    stored_bytes: int = 0
    updated_at_ns: int = 0
    is_required: bool = False
    """It was to load at start-up, and nobody has unloaded it since."""
    is_loading: bool = False
    load_error: str | None = None
    idle_limit: float | None = None
    """For a model that was loaded on demand, the seconds that it stays loaded unused, perhaps infinite."""

    @property
    def ready_versions(self) -> list[int]:
        return sorted(number for number, version in self.versions.items() if not version.failure)

    @property
    def acting_default(self) -> int | None:
        """The version for requests that name none."""
        if self.default_version in self.versions:
            return self.default_version
        return max(self.ready_versions, default=None)

    @property
    def failure(self) -> str | None:
        return next((v.failure for v in self.versions.values() if v.failure), self.load_error)

    @property
    def state(self) -> State:
        if not all(version.failure for version in self.versions.values()):
            return State.READY
        return State.LOADING if self.is_loading else State.FAILED if self.failure else State.UNLOADED

    @property
    def seconds_until_unload(self) -> float:
        """Negative once it is overdue, which a model in use never is."""
        if self.idle_limit is None or not self.versions:
            return math.inf
        return self.idle_limit - min(version.idle_seconds for version in self.versions.values())

    def may_do(self, task: Task | None) -> bool:
        is_ready = self.state is State.READY
        return task is None or task in (self._default.runners if is_ready else self.likely_tasks)

    @property
    def _default(self) -> Version:
        return self.versions[self.acting_default or 0]

    def version(self, tag: int | str | None = None) -> Version:
        """`tag` is a number, "latest", or None for the default."""
        self._check_ready()
        if tag is None:
            return self._default
        ready = self.ready_versions
        if tag == "latest":
            return self.versions[ready[-1]]
        if isinstance(tag, str) or tag not in self.versions:
            wanted = quoted(tag) if isinstance(tag, str) else tag
            raise Refusal(
                Reason.MODEL_NOT_FOUND, f"{self.name} serves no version {wanted}; it has {_listed(ready)}"
            )
        return self.versions[tag]

    def _check_ready(self) -> None:
        match self.state:
            case State.LOADING:
                raise Refusal(Reason.MODEL_LOADING, f"{self.name} is still loading: retry shortly")
            case State.FAILED:
                raise Refusal(Reason.MODEL_FAILED, f"{self.name} cannot serve: {self.failure}")
            case State.UNLOADED:
                raise Refusal(Reason.MODEL_NOT_LOADED, f"{self.name} is not loaded: call LoadModel first")


class Catalog:
    """Whoever changes anything here calls `announce`, which wakes the health watchers."""

    def __init__(self, *, loads_on_demand: bool = False, strict_readiness: bool = True) -> None:
        self.entries: dict[str, Entry] = {}
        self.retiring: set[Version] = set()
        """No new request can find these, but their streams go on."""
        self.loads_on_demand = loads_on_demand
        self.has_started_up = False
        self.is_draining = False
        self.admits_nobody = False
        """A broken file of keys or authorities has every caller refused."""
        self.next_change = asyncio.Event()
        self._strict_readiness = strict_readiness
        self._was_ready: bool | None = None

    @property
    def runners(self) -> list[Runner]:
        versions = [version for entry in self.entries.values() for version in entry.versions.values()]
        return [runner for version in (*versions, *self.retiring) for runner in version.runners.values()]

    @property
    def is_alive(self) -> bool:
        """A dead or hung engine is best mended by a restart."""
        return not any(runner.failure for runner in self.runners)

    @property
    def is_ready(self) -> bool:
        return self.why_unready is None

    @property
    def why_unready(self) -> str | None:
        if self.is_draining:
            return "it is draining"
        if not self.has_started_up:
            return "it is starting up"
        if not self.is_alive:
            return "an engine is dead or hung"
        if self.admits_nobody:
            return "it can let no caller in"
        entries = self.entries.values()
        missing = [entry.name for entry in entries if entry.is_required and not self.can_serve(entry)]
        if missing and self._strict_readiness:
            return f"it cannot serve {_listed(missing)}"
        return None if any(map(self.can_serve, entries)) else "no model can serve"

    def can_serve(self, entry: Entry) -> bool:
        on_demand = self.loads_on_demand and self.has_started_up and not entry.failure
        return (entry.state is State.READY or on_demand) and not (self.is_draining or self.admits_nobody)

    def announce(self) -> None:
        self.next_change.set()
        self.next_change = asyncio.Event()
        if self.has_started_up and not self.is_draining:  # the start and the drain have their own lines
            was_ready, self._was_ready = self._was_ready, self.is_ready
            if was_ready is False and self._was_ready:
                log.info("the server is ready")
            elif was_ready and not self._was_ready:
                log.warning("the server is not ready, since %s", self.why_unready)

    def find(self, model: str, number: int | None, task: Task | None) -> tuple[Entry, int | str | None]:
        """Gives the entry, and the tag of its version. `task` decides what an empty name means."""
        if not model:
            return self._only_one_for(task), number
        if entry := self._named(model):  # an alias may itself hold a colon
            return entry, number
        name, _, text = model.rpartition(":")
        entry = self._named(name) or self.named(model)
        tag = parse_version(text) or text
        if number is not None and tag not in (number, "latest"):
            raise invalid("model_version", f"is {number}, but model names another version: set only one")
        return entry, tag if number is None else number

    def has_ready(self, model: str, task: Task) -> bool:
        with suppress(Refusal):
            return self.find(model, None, task)[0].state is State.READY
        return False

    def named(self, name: str) -> Entry:
        if entry := self._named(name):
            return entry
        raise Refusal(
            Reason.MODEL_NOT_FOUND,
            f"there is no model {quoted(name)}; this server has {_listed(self.entries)}",
        )

    def _named(self, name: str) -> Entry | None:
        """A model that is not ready cannot take an alias from one that is."""
        claimants = [entry for entry in self.entries.values() if name in entry.aliases]
        return self.entries.get(name) or min(
            claimants, key=lambda e: e.state is not State.READY, default=None
        )

    def _only_one_for(self, task: Task | None) -> Entry:
        able = [entry for entry in self.entries.values() if entry.may_do(task)]
        if task is Task.CLASSIFY:  # which any reranker can, so those count only where nothing else does
            able = [entry for entry in able if not entry.may_do(Task.RERANK)] or able
        loading = [entry for entry in able if entry.state is State.LOADING]
        usable = [e for e in able if e.state is State.READY or (self.loads_on_demand and not e.failure)]
        if loading and not (usable and self.has_started_up):
            return loading[0]
        candidates = usable or [entry for entry in able if not entry.failure] or able
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise invalid("model", f"must name one of {_listed(entry.name for entry in candidates)}")
        job = f" that can {task.value}" if task else ""
        raise Refusal(
            Reason.MODEL_NOT_FOUND, f"there is no model{job}; this server has {_listed(self.entries)}"
        )


def _listed(names: Iterable[object]) -> str:
    text = ", ".join(map(str, names)) or "none"
    return (
        text
        if len(text) <= _LISTED_CHARACTERS
        else text[:_LISTED_CHARACTERS].rpartition(",")[0] + " and more"
    )
