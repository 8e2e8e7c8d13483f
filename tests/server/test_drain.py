"""The drain waits for replies as well as for work, and the log tells what became of them."""

import http.client
import json
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import pytest

from lastword.convert.pull import pull
from tests.support.encoders import write_bert
from tests.support.gateway import Gateway, write_model
from tests.support.scripted import script
from tests.support.scripted_server import scripted_server
from tests.support.server import PATIENCE, SCRIPTED, Client, Server, finish, finish_embedding, wait_for
from tests.support.smollm import EOS, ROOT

NARROW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]  # so that writes soon block
TEXTS = ["a"] * 8000  # more vectors than one message holds


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("drain")
    write_model(root / "model")
    pull(str(write_bert(tmp_path_factory.mktemp("bert"))), root / "embedder")
    pull(str(write_bert(tmp_path_factory.mktemp("cross"), cross=True)), root / "reranker")
    return root


def test_callers_who_keep_calling_are_served_or_get_unavailable(tmp_path):
    def call_until_it_has_gone(client):
        codes = set()
        while server.process.poll() is None:
            try:
                client.generate(prompt_token_ids=script(EOS))
            except grpc.RpcError as error:
                codes.add(error.code().name)
        return codes

    with scripted_server(tmp_path) as server, ThreadPoolExecutor(16) as pool:
        results = pool.map(call_until_it_has_gone, [server.connect() for _ in range(16)])
        try:
            wait_for(lambda: server.metric("lastword_requests_total") > 100)
        finally:
            server.process.terminate()
        assert (set().union(*results), server.process.wait()) == ({"UNAVAILABLE"}, 0)


@contextmanager
def unread_reply(gateway):
    """A reply that is far larger than the kernel's buffers, of which only the headers have been read."""
    with closing(gateway.connection()) as connection:
        connection.sock = socket.socket()
        connection.sock.settimeout(PATIENCE)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.sock.connect((connection.host, connection.port))
        body = {"query": "a", "documents": ["a" + "\x1f" * 21_000] * 100, "return_documents": True}
        connection.request("POST", "/v1/rerank", json.dumps(body), {"X-Request-Id": "large"})
        with connection.getresponse() as response:
            assert (response.status, response.chunked) == (200, True)  # as only the longest are
            yield response


def outcome_of(server, request_id):
    return server.wait_for_log(rf"id={request_id} .*outcome=(\w+)")[1]


def assert_still_waiting(server):
    """For longer than the last writes are given."""
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(1.5)


def unread_vectors(server):
    call = server.connect(NARROW).embed_call(request_id="vectors", texts=TEXTS)
    first = next(call)
    wait_for(lambda: server.load() == (0, 0))
    return call, first


def test_the_drain_waits_for_slow_readers(root):
    with Gateway(root, "--drain-seconds", PATIENCE) as server:
        with unread_reply(server) as response:
            vectors = unread_vectors(server)
            server.process.terminate()
            assert len(finish_embedding(*vectors)[0]) == len(TEXTS)
            assert_still_waiting(server)
            assert len(json.load(response)["results"]) == 100
        assert server.process.wait() == 0
        assert [outcome_of(server, name) for name in ("large", "vectors")] == ["COMPLETE"] * 2


def test_a_reply_that_is_cut_is_not_logged_as_complete(root):
    with Gateway(root, "--drain-seconds", 0) as server:
        with unread_reply(server):
            unread_vectors(server)[0].cancel()
        assert [outcome_of(server, name) for name in ("large", "vectors")] == ["CANCELLED"] * 2

        with unread_reply(server) as response:
            _kept_open = unread_vectors(server)
            server.process.terminate()
            assert server.process.wait() == 0
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                response.read()
        assert re.findall(r"outcome=(\w+)", server.log)[2:] == ["SHUTDOWN"] * 2


def test_sighup_drains_and_a_second_one_does_not_hurry(tmp_path):
    write_model(tmp_path / "model", step_seconds=0.01)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may be under nohup
    with Server("--model-repository", tmp_path, command=SCRIPTED) as server:
        signal.signal(signal.SIGHUP, before)
        call = server.call(prompt="Hi", max_tokens=50)
        started = next(call)
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("draining")
        server.process.send_signal(signal.SIGHUP)
        assert (finish(call, started).reason, server.process.wait()) == ("MAX_TOKENS", 0)


def test_under_nohup_sighup_does_nothing(tmp_path):
    write_model(tmp_path / "model")
    with Server("--model-repository", tmp_path, command=("nohup", *SCRIPTED)) as server:
        server.process.send_signal(signal.SIGHUP)
        assert (server.generate(prompt="Hi", max_tokens=5).reason, server.status()) == (
            "MAX_TOKENS",
            "SERVING",
        )


def dropped_lines(probes):
    with closing(http.client.HTTPConnection(probes, timeout=PATIENCE)) as connection:
        connection.request("GET", "/metrics")
        return float(
            re.search(rb"\nlastword_log_lines_dropped_total (\S+)", connection.getresponse().read())[1]
        )


@pytest.mark.parametrize("is_closed", [False, True], ids=["full", "closed"])
def test_a_log_that_nobody_reads_is_dropped_and_counted_and_stops_nothing(tmp_path, is_closed):
    write_model(tmp_path / "model")
    flags = ("--model-repository", tmp_path, "--grpc-port", "0", "--metrics-port", "0")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*SCRIPTED, "serve", *flags], cwd=ROOT, **pipes) as process:
        try:
            ports = (re.search(r"gRPC on (\S+) and for probes on (\S+)", line) for line in process.stdout)
            address, probes = next(filter(None, ports)).groups()
            if is_closed:
                process.stdout.close()
            with Client(grpc.insecure_channel(address)) as client:
                wait_for(lambda: client.status() == "SERVING")
                for _ in range(1 if is_closed else 300):  # each id is logged as 1.5 KB of escapes
                    assert (
                        client.generate(request_id="\1" * 256, prompt_token_ids=script(EOS)).reason == "EOS"
                    )
            wait_for(lambda: dropped_lines(probes))
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
