"""How many connections each port may have, so that together they never use up the process's files."""

import contextlib
import resource
from typing import NamedTuple

_ENOUGH = 16_384


class ConnectionLimits(NamedTuple):
    http: int
    grpc: int
    probes: int


def connection_limits() -> ConnectionLimits:
    """Raises the soft limit first, which is low only for the sake of programs that use select()."""
    soft, hard = (
        _ENOUGH if limit == resource.RLIM_INFINITY else min(limit, _ENOUGH)
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < hard:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            soft = hard
    return ConnectionLimits(http=min(soft // 2, 2048), grpc=soft // 4, probes=min(soft // 16, 64))
