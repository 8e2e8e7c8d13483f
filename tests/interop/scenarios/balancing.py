"""Several replicas, of which some are dead or draining."""

import socket

import pytest

from tests.interop.client_driver import answer_in
from tests.interop.scenarios.common import SHORT
from tests.support.server import wait_for


@pytest.fixture(scope="module")
def draining(start_server):
    """It would still answer, so only a health check keeps callers away."""
    server = start_server("--drain-delay-seconds", 3600, step_seconds=0.001)
    server.process.terminate()
    wait_for(lambda: server.status() == "NOT_SERVING")
    return server


@pytest.fixture
def dead_address():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_calls_are_spread_over_the_healthy_replicas_alone(client, server, spare, draining, dead_address):
    """The replicas differ in their fingerprints."""
    healthy = {replica.models()["model"].fingerprint for replica in (server, spare)}
    addresses = (dead_address, draining.address, server.address, spare.address)

    def reaches_both():
        lines = client.run(*addresses, generate=SHORT, repeat=12)
        reached = {line["started"]["fingerprint"] for line in lines if "started" in line}
        assert (sum("done" in line for line in lines), reached - healthy) == (12, set())
        return reached == healthy

    wait_for(reaches_both)  # one may be slow to connect


def test_an_unready_replica_is_used_if_no_other_can_serve(client, draining, dead_address):
    assert answer_in(client.run(dead_address, draining.address, generate=SHORT)).text == "Hello world"
