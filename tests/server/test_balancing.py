"""What a load balancer sees. A stock client reads our reports, so their wire format is tested too."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from lastword.v1.load_report_pb2 import LoadReport
from tests.support.scripted import FAIL, held, script
from tests.support.scripted_server import scripted_server
from tests.support.server import Client, finish, wait_for
from tests.support.smollm import EOS


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """A busy one and an idle one, which differ in their fingerprints."""
    busy = scripted_server(
        tmp_path_factory.mktemp("busy"), parameters={"aliases": "only-on-busy"}, step_seconds=0.003
    )
    with (
        busy,
        scripted_server(
            tmp_path_factory.mktemp("idle"), "--max-connection-age", 1, step_seconds=0.002
        ) as idle,
    ):
        calls = [busy.call(prompt="Hi", max_tokens=60000, sampling={"temperature": 0}) for _ in range(8)]
        assert all(map(next, calls))
        yield busy, idle


def report_of(server):
    reports = server.channel.unary_stream("/xds.service.orca.v3.OpenRcaService/StreamCoreMetrics")(b"")
    return LoadReport.FromString(next(reports))


def weighted_client(*replicas, out_of_band=False):
    policy = {
        "blackoutPeriod": "0s",
        "weightUpdatePeriod": "0.1s",
        "enableOobLoadReport": out_of_band,
        "oobReportingPeriod": "0.1s",
    }
    config = json.dumps({"loadBalancingConfig": [{"weighted_round_robin": policy}]})
    target = "ipv4:" + ",".join(replica.address for replica in replicas)
    return Client(grpc.insecure_channel(target, [("grpc.service_config", config)]))


def test_a_report_counts_the_open_requests(replicas):
    """gRPC keeps the trailer from its callers, so that one shows only in what a balancer does."""
    busy, _ = replicas
    report = report_of(busy)
    assert (report.application_utilization, report.named_metrics["running"]) == (9 / 32, 8)


@pytest.mark.parametrize("out_of_band", [False, True])
def test_a_stock_weighted_round_robin_client_favours_the_idler_replica(replicas, out_of_band):
    busy, idle = (replica.models()["model"].fingerprint for replica in replicas)
    with weighted_client(*replicas, out_of_band=out_of_band) as client:

        def favours_idle():
            counts = Counter(
                client.generate(prompt_token_ids=script(EOS)).started.fingerprint for _ in range(40)
            )
            return 0 < counts[busy] * 4 < counts[idle]

        wait_for(favours_idle)


@pytest.mark.parametrize("out_of_band", [False, True])
def test_a_replica_that_fails_fast_gets_fewer_calls_than_a_busy_one(replicas, out_of_band):
    with weighted_client(*replicas, out_of_band=out_of_band) as client:

        def is_served():
            try:
                return bool(client.generate(model="only-on-busy", prompt_token_ids=script(EOS)))
            except grpc.RpcError:
                return False

        wait_for(lambda: sum(is_served() for _ in range(40)) > 32)


def test_a_report_counts_errors_unless_every_replica_would_refuse_the_call(tmp_path):
    with scripted_server(tmp_path, "--api-key", "word") as stranger:
        server = stranger.with_headers(authorization="Bearer word")
        stranger.refusal(prompt="Hi")
        server.refusal(prompt="Hi", max_tokens=-1)
        server.generate(prompt_token_ids=script(EOS))
        assert report_of(server).eps == 0
        wait_for(lambda: server.generate(prompt_token_ids=script(FAIL)) and report_of(server).eps)


def test_an_aged_connection_is_replaced_and_its_stream_finishes(replicas):
    _, idle = replicas

    def peers():
        connections = psutil.Process(idle.process.pid).net_connections()
        return {connection.raddr for connection in connections if connection.raddr}

    with idle.connect() as client:
        call = client.call(prompt="Hi", max_tokens=800, sampling={"temperature": 0})
        started, first = next(call), peers()
        assert finish(call, started).reason == "MAX_TOKENS"
        client.generate(prompt_token_ids=script(EOS))
        assert peers() - first


def test_each_wave_of_six_admits_the_two_that_fit(scripted, scripted_root):
    for _ in range(3):
        with held(scripted_root / "slow"):
            calls = [scripted.call(model="slow", prompt="Hi", max_tokens=5) for _ in range(6)]
            wait_for(lambda: sum(call.done() for call in calls) >= 4)  # noqa: B023
        with ThreadPoolExecutor(6) as pool:
            outcomes = [pool.submit(finish, call) for call in calls]
        assert Counter(call.code().name for call in calls) == {"OK": 2, "RESOURCE_EXHAUSTED": 4}
        assert sum(outcome.exception() is None for outcome in outcomes) == 2


def test_priority_orders_the_queue(tmp_path):
    with scripted_server(tmp_path, config="max_batch_size: 1", step_seconds=0.005) as server:
        blocker, calls = server.call(prompt="Hi", max_tokens=60000), []
        next(blocker)
        for priority in (0, 5, -1, 9):
            calls.append(
                server.call(request_id=f"p{priority}", priority=priority, prompt_token_ids=script(EOS))
            )
            wait_for(lambda: server.ask("GetLoad").queued_request_count == len(calls))
        blocker.cancel()
        assert all(map(finish, calls))
        assert sorted(("p0", "p5", "p-1", "p9"), key=lambda name: server.log.index(f"id={name} ")) == [
            "p9",
            "p5",
            "p0",
            "p-1",
        ]
