"""Usage: drill.py FOLDER namespaces|relays, with each client's driver as JSON on standard input.

It is a program so that it can run in namespaces of its own. It leaves FOLDER/report.json.
"""

import json
import logging
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lastword.v1 import inference_pb2 as pb
from tests.interop.fleet import network
from tests.interop.fleet.callers import Embedding, Generating
from tests.interop.fleet.envoy import Envoy, shipped_config
from tests.interop.fleet.replica import (
    BROKEN,
    PAUSED,
    SLOW,
    STEADY,
    UNPACED,
    Replica,
    build_models,
    configure,
)
from tests.support.server import Server, wait_for

log = logging.getLogger(__name__)

NAMES = ("replica-1", "replica-2", "replica-3")


def drill(fleet):
    first, second, third = fleet.replicas

    with fleet.disturbing("cut off", third), third.host.cut_off():
        third.set_pace(STEADY)
        fleet.wait_for_calls(1)
    third.connect()

    with fleet.disturbing("drained", second):
        second.drain()
    fleet.restart(second)

    with fleet.disturbing("model broken", third):
        third.set_pace(BROKEN)
    graph = third.repository / "chat/1/model.onnx"
    whole = graph.read_bytes()
    graph.write_bytes(whole[:100])
    third.kill()  # as its liveness probe would have it
    fleet.restart(third)  # with a good embedder and no chat model
    assert [third.client.status(name) for name in ("", "embedder")] == ["NOT_SERVING", "SERVING"]
    fleet.wait_for_calls(3)
    graph.write_bytes(whole)
    third.wait_for_default(1)

    with fleet.disturbing("rolled out to two", second):
        for replica in (first, second):
            replica.add_version(2)
            replica.wait_for_default(2)
        second.set_pace(STEADY)
    with fleet.disturbing("killed in the rollout", first, answers_from=2):  # which only `second` can finish
        first.kill()
    fleet.restart(first)
    third.add_version(2)
    third.wait_for_default(2)
    fleet.wait_for_calls(1)

    with fleet.disturbing("rolled back and drained", first, answers_from=2):
        for replica in fleet.replicas:
            configure(replica.repository, default_version=1)
            replica.wait_for_default(1)
        first.drain()
    fleet.wait_for_calls(1)
    assert {caller.calls[-1].version for caller in fleet.callers} == {1}


class Fleet(ExitStack):
    """Each client generates and embeds, both through Envoy and balancing by itself."""

    def __init__(self):
        super().__init__()
        self.replicas, self.callers, self.disturbances = [], [], {}

    def start(self, folder, hosts, drivers):
        built = build_models(folder)
        for name, host in zip(NAMES, hosts, strict=True):
            self.replicas.append(self.enter_context(Replica(host, folder / name, built)))
        with ThreadPoolExecutor() as pool:
            list(pool.map(Replica.start, self.replicas))
        endpoints = [host.endpoint for host in hosts]
        envoy = self.enter_context(Envoy(shipped_config(), endpoints))
        envoy.wait_for_healthy(len(hosts))
        routes = {"envoy": [envoy.address], "direct": [f"{host}:{port}" for host, port in endpoints]}
        for replica in self.replicas:
            replica.set_pace(SLOW)  # or the first callers would take the CPU from those that are starting
        with Server("--model-repository", built, "--threads=1") as oracle:
            for language, command in drivers.items():
                for route, addresses in routes.items():
                    for kind in (Generating, Embedding):
                        caller = kind(f"{language}-{route}-{kind.method}", oracle)
                        caller.start(command, addresses)
                        self.callback(caller.stop)
                        self.callers.append(caller)
        for caller in self.callers:
            self._wait_for(lambda caller=caller: caller.calls)

    def restart(self, replica):
        """The others slow down meanwhile, which leaves the CPU to it."""
        self._pace_others(replica, SLOW)
        replica.start()
        self._pace_others(replica, STEADY)

    def wait_for_calls(self, count):
        wanted = {caller: len(caller.calls) + count for caller in self.callers}
        self._wait_for(lambda: all(len(caller.calls) >= wanted[caller] for caller in wanted))

    @contextmanager
    def disturbing(self, name, replica, answers_from=1):
        """Begins once every caller has a call open on the replica, and ends when those calls do."""
        self._catch_callers_on(replica)
        log.info("%s", name)
        began, places = time.monotonic(), {caller: len(caller.calls) for caller in self.callers}
        yield
        self._wait_for(lambda: all(len(caller.calls) > place for caller, place in places.items()))
        hit = {caller: caller.calls[place] for caller, place in places.items()}
        # An Embed may start over on another version, since its caller has seen nothing yet.
        assert {hit[caller].version for caller in self._generating} == {answers_from}
        self.disturbances[name] = {caller.name: call.ended_at - began for caller, call in hit.items()}

    @property
    def _generating(self):
        return {caller for caller in self.callers if isinstance(caller, Generating)}

    def _catch_callers_on(self, replica):
        # First elsewhere, so that all begin here together. Or one might always be just ending.
        self._gather_on(set(self.replicas) - {replica})
        self._gather_on({replica})

        def are_caught():
            if replica.count_calls() < len(self.callers):
                return False
            load = replica.client.ask("GetLoad")
            usage = defaultdict(pb.Usage, {each.request_id: each.usage for each in load.sequences})
            begun = {caller for caller in self.callers if caller.has_begun(usage[caller.name])}
            has_far_to_go = all(caller.steps_left(usage[caller.name]) > 2 for caller in self.callers)
            if has_far_to_go and begun > self._generating:  # not every Embed: the shortest runs first
                return True
            replica.set_pace(PAUSED)
            return False

        self._wait_for(are_caught)
        self._pace_others(replica, STEADY)

    def _gather_on(self, replicas):
        """They pause, so whoever reaches one stays. The others hurry, since Envoy seldom picks a busy one."""
        for replica in self.replicas:
            replica.set_pace(PAUSED if replica in replicas else UNPACED)
        self._wait_for(lambda: sum(replica.count_calls() for replica in replicas) >= len(self.callers))

    def _pace_others(self, replica, seconds):
        for each in set(self.replicas) - {replica}:
            each.set_pace(seconds)

    def _wait_for(self, condition):
        def is_over():
            time.sleep(0.1)  # which also gives a paused replica time for its step
            return self.failures() or condition()

        wait_for(is_over)
        assert not self.failures()

    def failures(self):
        calls = ((caller, call) for caller in self.callers for call in caller.calls)
        return [(caller.name, call.lines) for caller, call in calls if call.version is None]


def main(folder, kind):
    hosts = network.namespaces(NAMES, folder) if kind == "namespaces" else [network.Relayed() for _ in NAMES]
    with Fleet() as fleet:
        fleet.start(folder, hosts, json.load(sys.stdin))
        drill(fleet)
        calls = sum(len(caller.calls) for caller in fleet.callers)
        report = {"calls": calls, "failures": fleet.failures(), "seconds_to_finish": fleet.disturbances}
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    main(Path(sys.argv[1]), sys.argv[2])
