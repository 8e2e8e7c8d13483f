"""Decides when models are loaded and unloaded: at start-up, on a call, on a change, or on demand."""

import asyncio
import functools
import logging
import math
import time
from collections.abc import Coroutine, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from lastword.core.errors import ModelError, Reason, Refusal, quoted
from lastword.hosting.runner import Runner, Supervision
from lastword.hosting.version import Version
from lastword.modelfiles.layout import Selected
from lastword.modelfiles.templates import read_template_sources
from lastword.repository.assembly import Loaded
from lastword.repository.building import build
from lastword.repository.catalog import Catalog, Entry, State
from lastword.repository.config import Config
from lastword.repository.reconciler import Reconciler
from lastword.repository.scan import Scan, StoredDraft, scan_model, scan_repository
from lastword.repository.selection import narrowed

log = logging.getLogger(__name__)

_IDLE_LOOK_SECONDS = 0.25
_LONGEST_BUILD_PAUSE = 600.0
_REST_PER_SCAN = 20  # so that unknown names take at most a twentieth of a core

BUILT_IN: Mapping[str, Config] = {
    "minilm": Config(source="sentence-transformers/all-MiniLM-L6-v2"),
    "smollm2": Config(source="HuggingFaceTB/SmolLM2-360M-Instruct"),
}
"""What is served when no repository is given. It is what model_repository/ holds."""


@dataclass(frozen=True)
class Policy:
    root: Path
    built_in: Mapping[str, Config]
    control_mode: str
    startup_models: tuple[str, ...]
    """`*` stands for all, now and later."""
    poll_seconds: float
    idle_unload_seconds: float | None
    offline: bool
    selection: Mapping[str, Selected] = field(default_factory=dict)
    """If it is not empty, no other model is seen."""

    def scan(self, only: str | None = None) -> dict[str, Scan]:
        return narrowed(scan_repository(self.root, self.built_in, only), self.selection)


class Loader(Protocol):
    def __call__(self, folder: Path, config: Config, *, draft: StoredDraft | None) -> list[Loaded]: ...


class Repository:
    """What the services ask of it goes on if their caller leaves, and never downloads anything."""

    def __init__(
        self,
        policy: Policy,
        catalog: Catalog,
        load: Loader,
        supervision: Supervision,
    ) -> None:
        self._policy = policy
        self._catalog = catalog
        self._load = load
        self._supervision = supervision
        self._load_thread = ThreadPoolExecutor(1, "load")  # one at a time, and never behind requests
        self._reconcilers: dict[str, Reconciler] = {}
        self._tasks: set[asyncio.Task[None]] = set()

        self._looking = asyncio.Lock()
        self._scan_began = self._rested_at = -math.inf

        self._scans: dict[str, Scan] = {}
        self._list(policy.scan())
        self._check_startup_models()
        for name, reconciler in self._reconcilers.items():
            reconciler.entry.is_required = reconciler.entry.is_loading = self._is_startup_model(name)

    async def start_up(self) -> None:
        for name in filter(self._is_startup_model, list(self._reconcilers)):
            await self._build_and_update(self._reconcilers[name], self._scans.get(name, Scan()))
        self._catalog.has_started_up = True
        self._catalog.announce()

    async def maintain(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as chores:
            chores.create_task(self._retry_builds())
            if self._policy.control_mode == "poll":
                chores.create_task(self._poll())
            elif self._catalog.loads_on_demand:
                chores.create_task(self._watch_failures())
            if self._catalog.loads_on_demand:
                chores.create_task(self._unload_idle())

    async def refresh(self, model: str | None = None) -> None:
        """Brings the catalog up to date, or only what `model` may mean, if the control mode allows."""
        mode = self._policy.control_mode
        if mode == "explicit" or (mode == "none" and self._catalog.loads_on_demand):
            await self._apart(self._look_again() if model is None else self._look_for(model))

    async def load(self, entry: Entry) -> None:
        self._check_explicit()
        entry.idle_limit = None
        await self._apart(
            self._reconcilers[entry.name].update(self._scans.get(entry.name, Scan()), retry=True)
        )
        if entry.load_error:
            raise Refusal(Reason.MODEL_FAILED, f"{entry.name} failed to load: {entry.load_error}")

    async def unload(self, entry: Entry) -> None:
        self._check_explicit()
        await self._apart(self._reconcilers[entry.name].unload())

    async def demand(self, entry: Entry) -> None:
        """Loads a model for a request. A failure shows in the entry's state."""
        if not self._is_startup_model(entry.name):
            entry.idle_limit = self._policy.idle_unload_seconds or math.inf
        elif not self._catalog.has_started_up:
            return  # it is on its way, perhaps by a download, which a call must not wait for
        await self._apart(self._reconcilers[entry.name].update(self._scans.get(entry.name, Scan())))

    def keep(self, entry: Entry, idle_seconds: float) -> None:
        """Sets how long a model stays loaded unused, if it was loaded on demand."""
        if entry.idle_limit is not None and entry.versions:
            entry.idle_limit = idle_seconds
            self._unload_if_overdue(self._reconcilers[entry.name])

    async def stored_template(self, entry: Entry) -> str:
        """The chat template in its files, for a model that is not loaded. Empty if none can be read."""
        scan = self._scans.get(entry.name, Scan())
        number = scan.config.default_version or max(scan.versions, default=0)
        folder = self._policy.root / entry.name / str(number)
        try:
            sources = await asyncio.to_thread(read_template_sources, folder)
        except (ModelError, OSError):
            return ""
        return sources["default"].text if sources else ""

    async def _poll(self) -> None:
        """Acts on a change only once two looks in a row agree, since a copy may be under way."""
        while True:
            await asyncio.sleep(self._policy.poll_seconds)
            before = self._scans
            await self._look_again()
            for name, reconciler in list(self._reconcilers.items()):
                scan = self._scans.get(name)
                if scan != before.get(name):
                    continue
                if scan is None:
                    self._apart(reconciler.unload())
                elif self._is_startup_model(name) or reconciler.entry.state is not State.UNLOADED:
                    await self._build_and_update(reconciler, scan, wary=True)

    async def _watch_failures(self) -> None:
        """A load balancer sends no call to an unready replica, so no call would notice a repair."""
        while True:
            await asyncio.sleep(self._policy.poll_seconds)
            if any(reconciler.entry.state is State.FAILED for reconciler in self._reconcilers.values()):
                await self._look_again()

    async def _retry_builds(self) -> None:
        """A download may fail for a moment, and would otherwise leave the replica unready for good."""
        pause = self._policy.poll_seconds
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_BUILD_PAUSE)
            for name, reconciler in list(self._reconcilers.items()):
                scan, entry = self._scans.get(name, Scan()), reconciler.entry
                if entry.is_required and entry.state is State.FAILED and self._unbuilt_for(name, scan):
                    await self._build_and_update(reconciler, scan, retry=True)

    async def _unload_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_LOOK_SECONDS)
            for reconciler in self._reconcilers.values():
                self._unload_if_overdue(reconciler)

    def _unload_if_overdue(self, reconciler: Reconciler) -> None:
        if reconciler.entry.seconds_until_unload < 0:
            self._apart(reconciler.unload())

    async def _build_and_update(
        self, reconciler: Reconciler, scan: Scan, *, wary: bool = False, retry: bool = False
    ) -> None:
        name = reconciler.entry.name
        is_new = not reconciler.has_tried(scan)
        for unbuilt in self._unbuilt_for(name, scan) if is_new or retry else ():
            reconciler.entry.is_loading = is_new  # a retry goes on showing why the last one failed
            try:
                await self._build(unbuilt)
            except (ModelError, OSError, ValueError) as error:  # the last two if its process cannot start
                whose = "" if unbuilt == name else f"its draft_model {unbuilt} cannot be built: "
                reconciler.conclude(scan, [f"{whose}{error}"])
                return
            scan = self._scans.get(name, scan)
        await reconciler.update(scan, wary=wary)

    def _unbuilt_for(self, name: str, scan: Scan) -> list[str]:
        return [each for each in (scan.config.draft_model, name) if each and self._needs_building(each)]

    def _needs_building(self, name: str) -> bool:
        scan = self._scans.get(name, Scan())
        return bool(scan.config.source) and not scan.versions and not self._reconcilers[name].entry.versions

    async def _build(self, name: str) -> None:
        """Then looks again at it, and at the models that it drafts for."""
        root, config = self._policy.root, self._scans[name].config
        assert config.source
        log.info("building %s from %s", name, config.source)
        await build(config.source, root / name, config.precision, offline=self._policy.offline)
        for other, scan in list(self._scans.items()):
            if name in (other, scan.config.draft_model):
                self._scans[other] = await asyncio.to_thread(scan_model, root / other, scan.config)

    async def _load_version(self, folder: Path, scan: Scan, origin: Hashable) -> Version:
        load = functools.partial(self._load, folder, scan.config, draft=scan.draft)
        engines = await asyncio.get_running_loop().run_in_executor(self._load_thread, load)
        async with AsyncExitStack() as undo:
            runners = []
            for model, engine in engines:
                runners.append(Runner(model, engine, self._supervision))  # which starts a thread, if it can
                undo.push_async_callback(runners[-1].stop)
            undo.pop_all()
        return Version(runners, origin)

    async def _look_for(self, model: str) -> None:
        """Only a whole scan can find a new alias. Any caller can make names up, so those are spaced out."""
        name = model.partition(":")[0]
        await self._look_at(name)
        if name not in self._scans:
            await self._look_again(unless_resting=True)
            with suppress(Refusal):
                await self._look_at(self._catalog.find(model, None, None)[0].name)

    async def _look_at(self, name: str) -> None:
        async with self._looking:
            found = await self._scan(only=name)
            if found is not None and (found or name in self._scans):
                self._list({other: scan for other, scan in self._scans.items() if other != name} | found)

    async def _look_again(self, *, unless_resting: bool = False) -> None:
        """All who ask during one scan share the next."""
        asked = time.monotonic()
        async with self._looking:
            if self._scan_began > asked or (unless_resting and asked < self._rested_at):
                return
            self._scan_began = time.monotonic()
            if (found := await self._scan()) is not None:
                self._list(found)
            now = time.monotonic()
            self._rested_at = now + (now - self._scan_began) * _REST_PER_SCAN

    async def _scan(self, only: str | None = None) -> dict[str, Scan] | None:
        try:
            return await asyncio.to_thread(self._policy.scan, only)
        except OSError as error:  # a volume that is away for a moment must not unload everything
            log.warning("cannot read %s: %s", self._policy.root, error.strerror)
            return None

    def _list(self, scans: dict[str, Scan]) -> None:
        """A model whose folder has gone stays listed for as long as it is loaded."""
        self._scans = scans
        loaded = {
            name
            for name, reconciler in self._reconcilers.items()
            if reconciler.entry.versions or reconciler.entry.is_loading
        }
        self._reconcilers = {
            name: self._reconcilers.get(name)
            or Reconciler(self._policy.root / name, self._catalog, self._load_version)
            for name in sorted({*scans, *loaded})
        }
        for name in scans.keys() - loaded:
            self._reconcilers[name].notice(scans[name])
        self._catalog.entries = {name: reconciler.entry for name, reconciler in self._reconcilers.items()}
        self._catalog.announce()

    def _apart(self, work: Coroutine[Any, Any, None]) -> asyncio.Future[None]:
        """Runs to its end whether or not anyone goes on waiting."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    def _is_startup_model(self, name: str) -> bool:
        return "*" in self._policy.startup_models or name in self._policy.startup_models

    def _check_startup_models(self) -> None:
        root = self._policy.root
        if not self._reconcilers and self._policy.control_mode == "none":
            raise ModelError(
                f"{root} holds no model: add one with `lastword pull SOURCE --model-repository {root}`"
            )
        known = ", ".join(self._reconcilers) or "none"
        if unknown := sorted({*self._policy.startup_models} - {"*", *self._reconcilers}):
            raise ModelError(f"--load-model names {quoted(unknown[0])}, but {root} has {known}")

    def _check_explicit(self) -> None:
        if self._policy.control_mode != "explicit":
            raise Refusal(
                Reason.CONTROL_DISABLED, "this call needs a server with --model-control-mode explicit"
            )
