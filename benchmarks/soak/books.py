"""Holds three accounts to each other: what callers heard, the server's log, and its metrics."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.gateway import Gateway

NEIGHBOUR = "neighbour"
"""Its key's name."""

_FIELD = re.compile(r' (\w+)=("[^"]*"|\S+)')
_ORDINARY = re.compile(r"\S+ \S+ INFO ")
_COUNTERS = {"lastword_requests_total": "stop_reason", "lastword_refusals_total": "reason"}


class Due(NamedTuple):
    outcome: str
    token_count: int | None
    has_left: bool = False
    """Then the server may never have seen the call, or have seen it leave, or have finished it."""

    def allows(self, outcome: str, token_count: int) -> bool:
        if self.has_left and outcome == "CANCELLED":
            return token_count <= (self.token_count or 0)
        return outcome == self.outcome and self.token_count in (None, token_count)


class Books:
    def __init__(self, server: Gateway) -> None:
        self.problems: list[str] = []
        self.routes, self.outcomes = Counter[str](), Counter[str]()
        """Of the callers' calls."""
        self.logged = Counter[str]()
        """Everybody's outcomes."""
        self.unloaded_count = 0
        self._server = server
        self._due: dict[str, Due] = {}
        self._series: dict[tuple[str, ...], tuple[str, float]] = {}  # a series outlasts its last scrape here
        self._read_bytes = 0

    def note(self, route: str, dues: Mapping[str, Due]) -> None:
        self._due |= dues
        first = next(iter(dues.values()))
        self.routes[route] += 1
        self.outcomes["left" if first.has_left else first.outcome] += 1

    def _read_log(self) -> None:
        data = self._server.log_from(self._read_bytes)
        data = data[: data.rfind(b"\n") + 1]
        self._read_bytes += len(data)
        for line in data.decode().splitlines():
            fields = dict(_FIELD.findall(line)) if " request id=" in line else {}
            if fields:
                self._enter(fields, line)
            self.unloaded_count += line.endswith(" is unloaded")
            if not (_ORDINARY.match(line) or (fields.get("key") == NEIGHBOUR and "too slowly" in line)):
                self.problems.append(f"the log has: {line}")

    def _enter(self, fields: Mapping[str, str], line: str) -> None:
        outcome = fields.get("reason", fields["outcome"])
        self.logged[outcome] += 1
        if fields["id"].startswith("call-"):
            due = self._due.pop(fields["id"], None)
            if not (due and due.allows(outcome, int(fields["completion_tokens"]))):
                self.problems.append(f"its caller has {due or 'no such call open'}, but the log has: {line}")

    def differences(self) -> list[str]:
        """There are none once the server is idle."""
        self._read_log()
        found = [f"the log lacks {name}, {due}" for name, due in self._due.items() if not due.has_left]
        counted = self._counted()
        # A call is counted when its work is over, and its caller may yet leave before the line is logged.
        beyond = counted - self.logged
        if counted.total() != self.logged.total() or set(self.logged - counted) - {"CANCELLED"}:
            found.append(f"the metrics have {beyond} more than the log, and {self.logged - counted} fewer")
        return found

    def _counted(self) -> Counter[str]:
        for family in text_string_to_metric_families(self._server.probe("/metrics")[1]):
            for sample in family.samples:
                if label := _COUNTERS.get(sample.name):
                    self._series[tuple(sample.labels.values())] = sample.labels[label], sample.value
        counted = Counter[str]()
        for outcome, count in self._series.values():
            counted[outcome] += int(count)
        return counted

    def close_round(self) -> list[str]:
        """Gives its problems."""
        self._due.clear()
        problems, self.problems = self.problems, []
        return problems
