"""An Ollama request also loads its model and says, in `keep_alive`, how long that should stay."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field

from lastword.core.errors import Refusal
from lastword.core.requests import Task
from lastword.http.exchange import Exchange
from lastword.http.fields import Fields, Value
from lastword.http.ollama.names import our_spelling
from lastword.v1 import models_pb2 as pb

_UNITS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "m": 60.0,
    "h": 3600.0,
    "": 1.0,
}
_TERM = re.compile(rf"([0-9]++\.?+[0-9]*+|\.[0-9]++)({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[+-]?(?:{_TERM.pattern}){{1,8}}")
_CENTURY = 100 * 365 * 86400


@dataclass
class KeepAlive:
    name: str
    task: Task
    idle_seconds: float | None
    arrived_at: int = field(default_factory=time.monotonic_ns)
    load_nanoseconds: int = 0
    our_name: str = ""

    @classmethod
    def read(cls, fields: Fields, task: Task) -> "KeepAlive":
        keep_alive = fields.take("keep_alive")
        return cls(fields.text("model"), task, _seconds(keep_alive) if keep_alive else None)

    async def load(self, exchange: Exchange) -> pb.Model:
        with exchange.reporting():
            self.our_name = await our_spelling(exchange, self.name)
            model = await exchange.services.models.get_ready(self.our_name, self.task, exchange.headers)
        self.name = self.name or model.name
        self.load_nanoseconds = time.monotonic_ns() - self.arrived_at
        return model

    def apply_keep_alive(self, exchange: Exchange) -> None:
        """For when the request has ended, however it did. Any sooner, 0 would unload the model under it."""
        if self.idle_seconds is not None:
            with suppress(Refusal):  # the model or the key may have gone meanwhile
                exchange.services.models.keep(self.our_name, self.task, self.idle_seconds, exchange.headers)

    async def load_or_unload(self, exchange: Exchange) -> str:
        """What a request with no input asks for. Gives its `done_reason`."""
        if self.idle_seconds == 0 and exchange.services.models.keep(
            await our_spelling(exchange, self.name), self.task, 0, exchange.headers
        ):
            return "unload"
        await self.load(exchange)
        self.apply_keep_alive(exchange)
        return "load"

    def durations(self) -> dict[str, int]:
        return {
            "total_duration": time.monotonic_ns() - self.arrived_at,
            "load_duration": self.load_nanoseconds,
        }


def _seconds(given: Value) -> float:
    """Seconds, or a duration as Go writes it. A negative one is for good."""
    if not isinstance(given.raw, str):
        seconds = given.number()
    elif _DURATION.fullmatch(given.raw):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in _TERM.findall(given.raw))
        seconds *= -1 if given.raw.startswith("-") else 1
    else:
        given.refuse('must be seconds, or a duration such as "5m" or "1h30m"')
    return seconds if 0 <= seconds < _CENTURY else math.inf
