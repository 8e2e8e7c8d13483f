"""How busy some runners are, for GetLoad, the gauges and load balancers."""

from collections.abc import Sequence
from dataclasses import dataclass

from lastword.hosting.call import Call
from lastword.hosting.runner import Runner
from lastword.requests.model import Capacity


@dataclass(frozen=True)
class Load:
    running: list[Call]
    queued: int
    cache_usage: float
    utilization: float

    @classmethod
    def of(cls, runners: Sequence[Runner]) -> "Load":
        streams = [stream for runner in runners for stream in runner.streams.values()]
        running = [stream.call for stream in streams if stream.has_started]
        shares = (len(runner.streams) / runner.model.capacity.max_running for runner in runners)
        return cls(
            running,
            queued=len(streams) - len(running),
            cache_usage=max((runner.cache_usage for runner in runners), default=0.0),
            utilization=sum(shares)
            + 1 / Capacity.max_running,  # counting the call that a balancer is placing
        )
