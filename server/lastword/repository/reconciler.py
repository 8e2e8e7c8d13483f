"""Keeps one model's loaded versions in line with its folder.

A version is loaded and has run once before it replaces another, and the one that it replaces finishes its
streams. Whatever goes wrong, what was serving goes on serving.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path

from lastword.core.errors import ModelError, first_line
from lastword.hosting.version import Version
from lastword.modelfiles.layout import CONFIG_FILE
from lastword.modelfiles.misplaced import why_unbuilt
from lastword.repository.catalog import Catalog, Entry
from lastword.repository.config import Config
from lastword.repository.scan import Scan, Stamp, stamp_of
from lastword.requests.model import Generator, Model
from lastword.runtime.memory import return_freed_memory

log = logging.getLogger(__name__)

LoadVersion = Callable[[Path, Scan, Hashable], Awaitable[Version]]

_SETTINGS_FILES = {
    *("config.json", "generation_config.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
}


class Reconciler:
    def __init__(self, folder: Path, catalog: Catalog, load_version: LoadVersion) -> None:
        self.entry = Entry(folder.name)
        self.folder = folder
        self._catalog = catalog
        self._load_version = load_version
        self._lock = asyncio.Lock()
        self._applied: Scan | None = None
        self._former_default: int | None = None
        self._retirements: set[asyncio.Task[None]] = set()

    async def update(self, scan: Scan, *, retry: bool = False, wary: bool = False) -> None:
        """Does nothing if this scan has been tried, unless `retry`. A failure shows in the entry.

        `wary` is for changes that nobody has announced, which may be a copy that has stalled.
        """
        async with self._lock:
            if self.has_tried(scan) and not retry:
                return
            self.entry.is_loading = True
            self._catalog.announce()
            self.conclude(scan, [scan.error] if scan.error else await self._apply(scan, wary))

    def notice(self, scan: Scan) -> None:
        """For a model that is not loaded: takes in what can be known without loading it."""
        self.entry.aliases, self.entry.likely_tasks = scan.config.aliases, scan.likely_tasks
        self.entry.has_tower = scan.has_tower
        self._measure(scan)
        if self._catalog.loads_on_demand and not self.has_tried(scan):
            self._applied = self.entry.load_error = None
            if scan.error:
                self.conclude(scan, [scan.error])

    def has_tried(self, scan: Scan) -> bool:
        return scan == self._applied

    def conclude(self, scan: Scan, problems: list[str]) -> None:
        for problem in problems:
            log.error("%s failed to load: %s", self.entry.name, problem)
        self._applied = scan
        self._measure(scan)
        self.entry.is_loading, self.entry.load_error = False, problems[0] if problems else None
        self._catalog.announce()

    async def unload(self) -> None:
        """Returns when its streams have ended and its memory is free."""
        async with self._lock:
            for number in list(self.entry.versions):
                self._retire(self.entry.versions.pop(number))
            self._applied = self.entry.load_error = None
            self.entry.is_required = False  # or taking a model out of a fleet would take the fleet down
            self._catalog.announce()
        await asyncio.gather(*self._retirements)

    def _measure(self, scan: Scan) -> None:
        if scan.versions:
            self.entry.stored_bytes, self.entry.updated_at_ns = scan.stored_bytes, scan.updated_at_ns

    async def _apply(self, scan: Scan, wary: bool) -> list[str]:
        config, entry = scan.config, self.entry
        if config.unused and (self._applied is None or self._applied.config.unused != config.unused):
            log.warning("%s: lastword does not use %s", self.folder / CONFIG_FILE, ", ".join(config.unused))
        loaded, problems = await self._load_wanted(scan, wary)

        # All at once, so that no request meets the new versions under the old default.
        before, default_before = entry.versions, entry.acting_default
        if loaded and config.default_version in (None, *loaded):
            entry.versions, entry.default_version = loaded, config.default_version
            self._take_aliases(config.aliases)
        elif before:
            entry.versions, entry.default_version = before | loaded, entry.default_version or max(before)
        # Else nothing serves, since a canary must not get the traffic of a default that will not load.
        for version in {*before.values(), *loaded.values()} - set(entry.versions.values()):
            self._retire(version)
        if before and (default_before != entry.acting_default or before.keys() != entry.versions.keys()):
            self._log_versions(default_before)
        return problems

    def _log_versions(self, default_before: int | None) -> None:
        entry = self.entry
        change = "is still the default"
        if default_before not in (None, entry.acting_default):
            change = f"is now the default, in place of version {default_before}"
        serving = ", ".join(map(str, entry.ready_versions))
        log.info("%s:%s %s; versions serving: %s", entry.name, entry.acting_default, change, serving)

    def _take_aliases(self, aliases: tuple[str, ...]) -> None:
        if aliases != self.entry.aliases:
            log.info("%s now has the aliases: %s", self.entry.name, ", ".join(aliases) or "none")
        self.entry.aliases = aliases
        for other in self._catalog.entries.values():
            if other is not self.entry and (
                shared := sorted({other.name, *other.aliases}.intersection(aliases))
            ):
                log.error("%s and %s both claim the name %s", self.entry.name, other.name, shared[0])

    async def _load_wanted(self, scan: Scan, wary: bool) -> tuple[dict[int, Version], list[str]]:
        config = scan.config
        if not scan.versions:
            if complaint := why_unbuilt(self.folder):
                return {}, [f"it has no version folder such as 1/, and {complaint}"]
            remedy = "build it with `lastword pull`" + (
                "" if config.source else f", or set source in {CONFIG_FILE}"
            )
            return {}, [f"{self.folder} has no version folder such as 1/: {remedy}"]
        loaded: dict[int, Version] = {}
        problems: list[str] = []

        async def attempt(number: int) -> None:
            try:
                loaded[number] = await self._version(number, scan, wary)
            except Exception as error:
                if not isinstance(error, ModelError | OSError):
                    log.exception("a fault in loading %s", self.entry.name)
                problems.append(f"version {number}: {first_line(error)}")
                if (serving := self.entry.versions.get(number)) and not serving.failure:
                    loaded[number] = serving

        # Where one of the newest will not load, an older one takes its place.
        candidates = sorted(config.specific_versions or scan.versions, reverse=True)
        for number in candidates:
            if len(loaded) != config.latest_versions:
                await attempt(number)
        if config.default_version and config.default_version not in loaded:
            await attempt(config.default_version)
        self._former_default = former = self._kept_for_rollback(config, newest=max(loaded, default=0))
        if former and former in scan.versions and former not in loaded:
            await attempt(former)
        return loaded, problems

    def _kept_for_rollback(self, config: Config, newest: int) -> int | None:
        """With no policy, the version that a promotion replaces stays warm until the next canary."""
        entry = self.entry
        if config.has_version_policy or not (config.default_version and entry.versions):
            return None
        if entry.acting_default != config.default_version:
            return entry.acting_default
        return self._former_default if newest <= max(entry.versions) else None

    async def _version(self, number: int, scan: Scan, wary: bool) -> Version:
        folder = self.folder / str(number)
        if number not in scan.versions:
            raise ModelError(f"{folder} does not exist")
        origin = (scan.config.for_loading, scan.versions[number], scan.draft)
        if (serving := self.entry.versions.get(number)) and serving.origin == origin and not serving.failure:
            return serving
        older = [version for other, version in self.entry.versions.items() if wary and other < number]
        for version in older:
            await asyncio.to_thread(_check_has_files_of, version.model.version, folder)

        began = time.monotonic()
        try:
            version = await self._load_version(folder, scan, origin)
        except Exception:
            await _check_unchanged(folder, scan.versions[number])  # which would be the true cause
            raise
        try:
            await _check_unchanged(folder, scan.versions[number])
            for other in older:
                _check_has_template_of(other.model, version.model)
        except BaseException:
            self._retire(version)
            raise
        model, seconds = version.model, time.monotonic() - began
        details = f"{model.kernels} kernels on {model.provider}, a context of {model.context_length} tokens"
        log.info("%s:%d is ready after %.1f s: %s", model.name, number, seconds, details)
        return version

    def _retire(self, version: Version) -> None:
        self._catalog.retiring.add(version)
        self._retirements.add(task := asyncio.create_task(self._stop(version)))
        task.add_done_callback(self._retirements.discard)

    async def _stop(self, version: Version) -> None:
        await version.stop()
        self._catalog.retiring.discard(version)
        self._catalog.announce()
        log.info("%s:%d is unloaded", self.entry.name, version.model.version)
        del version
        await asyncio.to_thread(return_freed_memory)


async def _check_unchanged(folder: Path, stamp: Stamp) -> None:
    """A load reads files at several moments, and must not mix what they held at each."""
    if await asyncio.to_thread(stamp_of, folder) != stamp:
        raise ModelError(f"{folder} changed while it was being loaded")


def _check_has_files_of(older: int, newer: Path) -> None:
    """A copy that has stalled may load, and answer with the wrong settings."""
    folders = newer.with_name(str(older)), newer
    had, has = ({name for name in _SETTINGS_FILES if (folder / name).is_file()} for folder in folders)
    if missing := sorted(had - has):
        raise ModelError(f"it has no {missing[0]}, unlike version {older}: finish copying it")


def _check_has_template_of(older: Model, newer: Model) -> None:
    """By the result, since a template may move from one file to another."""
    had, has = (isinstance(model, Generator) and bool(model.chat_template) for model in (older, newer))
    if had and not has:
        raise ModelError(f"it has no chat template, unlike version {older.version}: finish copying it")
