"""Replicas that lack what a call needs, or are busy, beside one that can serve it."""

import pytest

from tests.interop.client_driver import Failure, answer_in, failure_in
from tests.interop.relay import Relay, cut, refuse
from tests.interop.scenarios.common import SHORT
from tests.support.encoders import WORDS

RERANK = {"model": "reranker", "query": WORDS[4], "documents": WORDS[5:7]}


def test_concurrent_calls_each_find_the_one_replica_that_has_the_model(client, server, spare):
    """There are more replicas than blind tries, and the right one comes last. None is asked twice."""
    lacking = Relay(spare)
    addresses = [lacking.listen() for _ in range(21)]
    with lacking, Relay(server, is_serving=False) as right:
        lines = client.run(*addresses, right.address, rerank=RERANK, callers=3)
    assert (["results" in line for line in lines], len(lacking.requests)) == ([True] * 3, 3 * 21)


@pytest.mark.parametrize("pinned", ["model_version", "fingerprint"])
def test_a_call_finds_the_version_or_fingerprint_that_it_names(client, server, spare, pinned):
    wanted = spare.models()["embedder"]
    fields = {"texts": ["a"], pinned: getattr(wanted, pinned.removeprefix("model_"))}
    lines = client.run(server.address, spare.address, embed=fields, callers=4, repeat=2)
    assert [line.get("done", line)["fingerprint"] for line in lines] == [wanted.fingerprint] * 8


def test_a_resume_passes_over_a_replica_with_another_fingerprint(client, server, spare):
    upstreams = iter([server])
    replaced = Relay(lambda _: next(upstreams, spare), cut(1, "Hello"))
    with replaced, Relay(spare, is_serving=False) as other, Relay(server, is_serving=False) as same:
        answer = answer_in(
            client.run(replaced.address, other.address, same.address, generate=SHORT, max_resumes=1)
        )
    assert (answer.text, len(replaced.requests), len(same.requests)) == ("Hello world", 1, 1)


@pytest.mark.parametrize("reason", ["MODEL_FAILED", "MODEL_NOT_LOADED", "UNSUPPORTED_BY_MODEL"])
def test_behind_a_proxy_a_replica_without_the_model_is_passed_over(client, server, dead_address, reason):
    with Relay(server, *[refuse("FAILED_PRECONDITION", reason)] * 6) as proxy:
        lines = client.run(proxy.address, dead_address, generate=SHORT, max_resumes=0)
    assert answer_in(lines).text == "Hello world"


def test_a_session_does_not_tie_a_call_to_a_replica_without_the_model(client, server, spare):
    metadata = {"lastword-session": "chat-1", "x-tenant": "a"}
    with Relay(lambda headers: spare if "lastword-session" in headers else server) as proxy:
        [line] = client.run(proxy.address, rerank=RERANK, metadata=metadata)
    assert ("results" in line, [headers["x-tenant"] for headers in proxy.metadata]) == (True, ["a", "a"])


def test_a_model_that_no_replica_has_is_an_error_with_its_reason(client, server):
    with Relay(server) as proxy:
        failure = failure_in(client.run(proxy.address, generate=SHORT | {"model": "nope"}))
    assert (failure, len(proxy.requests)) == (Failure("NOT_FOUND", "MODEL_NOT_FOUND", "", []), 20)


def test_a_busy_replica_is_left_for_another_with_no_pause(client, server):
    busy = Relay(server, refuse("RESOURCE_EXHAUSTED", "QUEUE_FULL", pushback_ms=1_000_000))
    with busy, Relay(server, is_serving=False) as idle:
        assert answer_in(client.run(busy.address, idle.address, generate=SHORT)).text == "Hello world"
    assert len(busy.requests) == 1


@pytest.mark.parametrize(("pushback_ms", "rounds"), [(1, 5), (-1, 1)])
def test_when_all_refuse_the_error_is_that_of_the_one_with_the_model(
    client, server, spare, pushback_ms, rounds
):
    busy = Relay(server, *[refuse("RESOURCE_EXHAUSTED", "QUEUE_FULL", pushback_ms)] * 9)
    with busy, Relay(spare, is_serving=False) as lacking:
        failure = failure_in(client.run(busy.address, lacking.address, rerank=RERANK))
    assert (failure.reason, len(busy.requests), len(lacking.requests)) == ("QUEUE_FULL", rounds, rounds)


@pytest.mark.parametrize("status", ["UNAVAILABLE", "CANCELLED", "INTERNAL"])
def test_a_unary_call_whose_replica_dies_goes_on_elsewhere(client, server, status):
    with Relay(server, refuse(status)) as dying, Relay(server, is_serving=False) as other:
        [line] = client.run(dying.address, other.address, rerank=RERANK)
    assert ("results" in line, len(dying.requests), len(other.requests)) == (True, 1, 1)
