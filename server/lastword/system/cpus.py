"""How many threads this process can keep busy. ONNX Runtime would count the whole host's cores."""

import os
from contextlib import suppress
from pathlib import Path

from lastword.system.cgroups import cpu_quotas


def default_threads(root: Path = Path("/"), cpus: set[int] | None = None) -> int:
    """One for each physical core that we may run on, and for each whole core of a cgroup's quota.

    The threads spin while they wait for each other, so one too many costs far more than one too few.
    """
    cores = {_core_of(root, cpu) for cpu in cpus or allowed_cpus()}
    return max(1, int(min([len(cores), *cpu_quotas(root)])))


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _core_of(root: Path, cpu: int) -> str:
    with suppress(OSError):
        return (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    return str(cpu)
