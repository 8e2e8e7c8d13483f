"""Replicas that fall silent, stay down, or lose their names.

These are mostly waiting, so they run for all the selected clients at once.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.interop import clients
from tests.interop.bad_network import Doorman, NameServer, Wire
from tests.interop.client_driver import Driver, answer_in, failure_in
from tests.interop.deployment import reserved_port
from tests.interop.relay import Relay, silence
from tests.interop.scenarios.common import SHORT
from tests.support.server import wait_for


def a_silent_replica_is_left_and_a_dead_one_is_tried_without_end(command, server, folder):
    """With gRPC's defaults there would be no ping, and the 15th try would come after a quarter of an hour."""
    with (
        closing(Driver(command)) as client,
        Relay(server, silence) as first,
        Wire(first.address) as wire,
        Relay(server, is_serving=False) as second,
        Doorman() as dead,
    ):
        lines = client.start(wire.address, second.address, dead.address, generate=SHORT, keep_client=True)
        started = next(lines)
        wire.cut()
        assert answer_in([started, *lines]).text == "Hello world"
        assert len(second.requests) == 1
        wait_for(lambda: dead.turned_away >= 15)


def a_name_is_followed_through_an_outage(command, server, folder):
    with NameServer(folder) as names, closing(Driver(names.resolving(command))) as client:
        old = Relay(server, at="127.0.0.2:0")
        port = old.address.partition(":")[2]
        run = functools.partial(client.run, f"replicas.test:{port}", generate=SHORT, keep_client=True)

        def is_answered():
            return "done" in run()[-1]

        assert failure_in(run()).code == "UNAVAILABLE"
        with old:
            names.ips = ["127.0.0.2"]
            wait_for(is_answered)
            names.ips, misses = [], names.miss_count
            wait_for(lambda: answer_in(run()) and names.miss_count > misses + 1)
        assert failure_in(run()).code == "UNAVAILABLE"

        with Relay(server, at=f"127.0.0.3:{port}") as new, Relay(server, at=f"127.0.0.4:{port}") as added:
            names.ips = ["127.0.0.3"]
            wait_for(is_answered)
            names.ips = ["127.0.0.3", "127.0.0.4"]
            wait_for(lambda: answer_in(run()) and added.requests)
        assert new.requests


def a_lone_replica_that_is_back_serves_within_a_few_calls(command, server, folder):
    """A call that fails has waited for 1.5 s. With gRPC's defaults the next connection is seconds away."""
    address = f"127.0.0.1:{reserved_port()}"
    with closing(Driver(command)) as client:
        run = functools.partial(client.run, address, generate=SHORT, keep_client=True)
        assert [line["error"]["code"] for line in run(repeat=8)] == ["UNAVAILABLE"] * 8
        with Relay(server, at=address):
            assert any("done" in run()[-1] for _ in range(3))


OUTAGES = [
    a_lone_replica_that_is_back_serves_within_a_few_calls,
    a_silent_replica_is_left_and_a_dead_one_is_tried_without_end,
    a_name_is_followed_through_an_outage,
]


@pytest.fixture(scope="module")
def outcomes(request, spare, tmp_path_factory):
    chosen = [item.callspec.params for item in request.session.items if "outcomes" in item.fixturenames]
    commands = {each["language"]: clients.load(each["language"]).driver() for each in chosen}
    with ThreadPoolExecutor(len(chosen)) as pool:
        return {
            (clients.load(each["language"]), each["outage"]): pool.submit(
                each["outage"], commands[each["language"]], spare, tmp_path_factory.mktemp("outage")
            )
            for each in chosen
        }


@pytest.mark.parametrize("outage", OUTAGES)
def test_outage(outcomes, language, outage):
    outcomes[language, outage].result()
