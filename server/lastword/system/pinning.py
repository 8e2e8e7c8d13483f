"""Keeps this process on some CPUs. Memory follows: Linux takes a page from the node that first uses it."""

import itertools
import os
import re
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from lastword.core.errors import quoted

_CPUS, _NODES = Path("sys/devices/system/cpu"), Path("sys/devices/system/node")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)


class PinningError(Exception):
    """The message names the cause, and what would work."""


def pin(cpu_list: str | None, node: int | None) -> None:
    """Pins the threads that exist. Later ones, and child processes, inherit that."""
    if not hasattr(os, "sched_setaffinity"):
        raise PinningError("only Linux can pin threads: leave out --cpus and --numa-node, and set --threads")
    cpus = choose_cpus(cpu_list, node, os.sched_getaffinity(0))
    try:
        os.sched_setaffinity(0, cpus)
    except OSError as error:
        raise PinningError(f"the system will not pin threads ({error.strerror}): set --threads") from error
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(ProcessLookupError):  # it has just ended
            os.sched_setaffinity(int(thread.name), cpus)


def choose_cpus(
    cpu_list: str | None, node: int | None, allowed: Set[int], root: Path = Path("/")
) -> set[int]:
    """Every CPU in the list must be allowed and on the node. A node alone gives those of its own that are."""
    usable = allowed if node is None else _usable_cpus_of(node, allowed, root)
    if cpu_list is None:
        return set(usable)
    spans = _parse(cpu_list)
    for cpu in itertools.chain(*spans):  # one by one, so that a huge span fails early
        if cpu not in usable:
            obstacle = f"is not on NUMA node {node}" if cpu in allowed else _why_not_allowed(cpu, root)
            raise PinningError(
                f"--cpus names CPU {cpu}, which {obstacle}: choose among {format_list(usable)}"
            )
    return set().union(*spans)


def format_list(numbers: Iterable[int]) -> str:
    """As Linux writes them, such as 0-3,8."""
    runs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def _parse(cpu_list: str) -> list[range]:
    """As taskset takes it, except that spaces may stand for commas or surround any mark."""
    words = re.sub(r" ?([-:]) ?", r"\1", " ".join(cpu_list.split())).replace(",", " ").split()
    return [_parse_span(word) for word in words or [cpu_list]]


def _parse_span(word: str) -> range:
    if not (match := _SPAN.fullmatch(word)):
        raise PinningError(
            f"--cpus cannot take {quoted(word)}: list CPUs by number, as in 0-3,8 or 0-14:2, "
            "or give --threads a count"
        )
    first, last, stride = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise PinningError(f"--cpus has {word}, which runs backwards: write {last}-{first}")
    if not stride:
        raise PinningError(f"--cpus has {word}, with a stride of 0: write {first}-{last} for all of those")
    return range(first, last + 1, stride)


def _usable_cpus_of(node: int, allowed: Set[int], root: Path) -> set[int]:
    folders = (root / _NODES).glob("node[0-9]*")
    nodes = {int(folder.name.removeprefix("node")): _read_list(folder / "cpulist") for folder in folders}
    if usable := nodes.get(node, set()) & allowed:
        return usable
    if node not in nodes:
        obstacle = "does not exist"
    elif nodes[node]:
        obstacle = f"has only CPUs that this process may not use ({format_list(nodes[node])})"
    else:
        obstacle = "has no CPUs"
    others = format_list(other for other, cpus in nodes.items() if cpus & allowed)
    remedy = f"choose among {others}" if others else f"use --cpus, within {format_list(allowed)}"
    raise PinningError(f"--numa-node names node {node}, which {obstacle}: {remedy}")


def _why_not_allowed(cpu: int, root: Path) -> str:
    if cpu in _read_list(root / _CPUS / "online"):
        return "this process may not use, under its cpuset or taskset"
    return "is offline" if cpu in _read_list(root / _CPUS / "present") else "does not exist"


def _read_list(path: Path) -> set[int]:
    with suppress(OSError, PinningError):  # a container may hide the file, and the list may be empty
        return set().union(*_parse(path.read_text()))
    return set()
