"""Targets, metadata and interceptors."""

import tempfile

import pytest

from tests.interop.client_driver import answer_in
from tests.interop.relay import Relay, cut, refuse
from tests.interop.scenarios.common import SHORT


@pytest.mark.parametrize(
    "form", ["dns:///127.0.0.1:{port}", "dns:///localhost:{port}", "unix://{folder}/socket"]
)
def test_an_address_may_be_a_grpc_target(client, server, form):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        relay = Relay(server)
        relay.listen(f"unix://{folder}/socket")
        with relay:
            target = form.format(port=relay.address.partition(":")[2], folder=folder)
            assert answer_in(client.run(target, generate=SHORT)).text == "Hello world"


def test_metadata_and_interceptors_go_with_every_attempt(client, server):
    metadata = {"lastword-session": "chat-1", "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    with Relay(server, refuse("UNAVAILABLE", pushback_ms=1), cut(1, "Hello")) as relay:
        answer_in(client.run(relay.address, generate=SHORT, metadata=metadata, intercept=True, api_key="k"))
    expected = metadata | {"x-intercepted": "yes", "authorization": "Bearer k"}
    assert [{key: headers.get(key) for key in expected} for headers in relay.metadata] == [expected] * 3


def test_each_kind_of_call_takes_metadata(client, server):
    with Relay(server) as relay:
        client.run(relay.address, embed={"texts": ["a"]}, metadata={"x-tenant": "a"})
        client.run(relay.address, rerank={"query": "a", "documents": ["b"]}, metadata={"x-tenant": "b"})
    assert [headers["x-tenant"] for headers in relay.metadata] == ["a", "b"]
