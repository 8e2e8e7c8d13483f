"""The limits that Linux's control groups, and so a container, put on this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cpu_quotas(root: Path) -> Iterator[float]:
    """In cores."""
    for quota, period in _limits(root, "cpu", "cpu.max", ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        yield quota / period


def memory_limits(root: Path) -> Iterator[int]:
    """In bytes."""
    for [limit] in _limits(root, "memory", "memory.max", ("memory.limit_in_bytes",)):
        yield limit


def _limits(root: Path, controller: str, version_2: str, version_1: tuple[str, ...]) -> Iterator[list[int]]:
    """The numbers in the named files, for each group that sets a limit."""
    mount = root / "sys/fs/cgroup"
    for group in _groups(root):
        for files in ([mount / group / version_2], [mount / controller / group / name for name in version_1]):
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                numbers = [int(word) for file in files for word in file.read_text().split()]
                if min(numbers) > 0:
                    yield numbers


def _groups(root: Path) -> set[Path]:
    """Ours and those above them. A container sees its own at the top."""
    groups = [Path()]
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        groups += [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    return {above for own in groups for above in (own, *own.parents)}
