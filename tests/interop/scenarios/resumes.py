"""Streams that break, and what a client then sends and reports."""

import pytest

from lastword.v1 import inference_pb2 as pb
from tests.interop.client_driver import Failure, answer_in, failure_in
from tests.interop.relay import Relay, cut, refuse, silence, whole_then, without_done
from tests.interop.scenarios.common import ENDLESS, SHORT
from tests.support.scripted import FAIL, script
from tests.support.smollm import APPLE, EOS, HELLO, OWL, WORLD

# "world" is held back until "apple" shows that it does not begin the stop string.
OWLS = {"prompt_token_ids": script(*OWL, HELLO, WORLD, APPLE, *OWL, EOS), "stop": ["world peace"]}
OWLS_TEXT = "🦉Hello world apple🦉"


@pytest.mark.parametrize(
    "plans",
    [
        pytest.param([cut(0)], id="after_started"),
        pytest.param([cut(2)], id="inside_a_character"),
        pytest.param([cut(6, "🦉Hello ")], id="with_held_text"),
        pytest.param([without_done("UNAVAILABLE")], id="before_done"),
        pytest.param([without_done("OK")], id="before_done_with_ok"),
        pytest.param([cut(5, "🦉Hello", "INTERNAL")], id="by_a_proxy"),
        pytest.param([cut(5, "🦉Hello", "CANCELLED")], id="by_anothers_cancel"),
        pytest.param([cut(6, "🦉Hello ", done="SHUTDOWN")], id="by_shutdown"),
        pytest.param([cut(6, "🦉Hello ", "INTERNAL", done="ERROR")], id="by_a_failed_step"),
        pytest.param([cut(4, "🦉"), cut(0), cut(5, "Hello world apple")], id="three_times"),
    ],
)
def test_a_cut_stream_is_resumed(client, server, plans):
    with Relay(server, *plans) as relay:
        answer = answer_in(client.run(relay.address, generate=OWLS))
    assert (answer.text, answer.reason, len(relay.requests)) == (OWLS_TEXT, "EOS", len(plans) + 1)


@pytest.mark.parametrize("sampling", [{}, {"seed": 2**64 - 1}], ids=["servers_seed", "largest_seed"])
def test_a_resume_repeats_the_request_with_what_started_said(client, server, sampling):
    fields = OWLS | {"sampling": sampling | {"top_k": 5}, "time_limit": {"seconds": 500}, "priority": 2}
    with Relay(server, cut(5, "🦉Hello", pause=0.1)) as relay:
        started = answer_in(client.run(relay.address, generate=fields)).started
    first, second = relay.requests
    assert first == pb.GenerateRequest(**fields)
    assert 300_000 < second.time_limit.ToMilliseconds() <= 499_900
    changes = {
        "model": "model",
        "model_version": 1,
        "sampling": {"top_k": 5, "seed": started.seed},
        "time_limit": second.time_limit,
        "resume": {"token_ids": [*OWL, HELLO], "text_byte_count": 9, "fingerprint": started.fingerprint},
    }
    assert second == pb.GenerateRequest(**fields | changes)


def test_hidden_and_suppressed_tokens_are_so_after_a_resume(client, server):
    fields = {"prompt_token_ids": script(HELLO, 1, WORLD, 1, EOS), "max_tokens": 5}
    fields |= {"skip_special_tokens": True, "suppress_eos": True}
    with Relay(server, cut(2, "Hello")) as relay:
        answer = answer_in(client.run(relay.address, generate=fields))
    assert (answer.text, answer.reason, len(relay.requests)) == ("Hello worldHello", "MAX_TOKENS", 2)


def test_a_time_limit_that_has_passed_is_resumed_as_one_millisecond(client, server):
    fields = ENDLESS | {"time_limit": {"nanos": 50_000_000}}
    with Relay(server, cut(0, pause=0.1)) as relay:
        answer = answer_in(client.run(relay.address, generate=fields))
    assert (answer.reason, relay.requests[1].time_limit.ToMicroseconds()) == ("TIME_LIMIT", 1000)


def test_the_callers_own_resume_is_continued(client, server):
    fields = OWLS | {"sampling": {"seed": 1}, "resume": {"token_ids": OWL, "text_byte_count": 4}}
    with Relay(server, cut(1, "Hello")) as relay:
        assert answer_in(client.run(relay.address, generate=fields), OWL, "🦉").text == OWLS_TEXT


def test_a_bad_status_after_a_whole_answer_is_ignored(client, server):
    with Relay(server, whole_then("UNAVAILABLE")) as relay:
        answer = answer_in(client.run(relay.address, generate=SHORT))
    assert (answer.text, len(relay.requests)) == ("Hello world", 1)


@pytest.mark.parametrize(
    ("options", "plans", "code"),
    [
        ({}, [cut(4, "🦉"), cut(1, "Hello"), cut(0), cut(0, status="INTERNAL")], "INTERNAL"),
        ({"max_resumes": 1}, [cut(4, "🦉"), cut(1, "Hello", done="SHUTDOWN")], "UNAVAILABLE"),
        ({"max_resumes": 0}, [cut(5, "🦉Hello")], "UNAVAILABLE"),
    ],
    ids=["default", "one", "none"],
)
def test_when_resumes_run_out_the_error_has_the_partial_text(client, server, options, plans, code):
    with Relay(server, *plans) as relay:
        failure = failure_in(client.run(relay.address, generate=OWLS, **options))
    assert (failure, len(relay.requests)) == (Failure(code, "", "🦉Hello", [*OWL, HELLO]), len(plans))


def test_an_ok_status_without_done_is_never_a_success(client, server):
    with Relay(server, without_done("OK")) as relay:
        assert failure_in(client.run(relay.address, generate=SHORT, max_resumes=0)).text == "Hello world"


def test_a_refused_resume_is_an_error_with_its_reason_and_the_partial_text(client, server):
    def from_another_model(responses, context):
        for response in cut(1, "Hello")(responses, context):
            if response.HasField("started"):
                response.started.fingerprint = "another"
            yield response

    with Relay(server, from_another_model) as relay:
        failure = failure_in(client.run(relay.address, generate=SHORT))
    assert failure == Failure("FAILED_PRECONDITION", "FINGERPRINT_MISMATCH", "Hello", [HELLO])


def test_a_resume_that_finds_every_replica_busy_is_followed_by_another(client, server):
    with Relay(server, cut(1, "Hello"), *[refuse("RESOURCE_EXHAUSTED", "QUEUE_FULL", 1)] * 5) as relay:
        answer = answer_in(client.run(relay.address, generate=SHORT))
    assert (answer.text, len(relay.requests)) == ("Hello world", 7)


def test_internal_before_started_counts_as_a_break(client, server):
    """That is how Envoy reports a replica that died."""
    with Relay(server, refuse("INTERNAL"), refuse("INTERNAL")) as relay:
        assert failure_in(client.run(relay.address, generate=SHORT, max_resumes=0)).code == "INTERNAL"
        answer = answer_in(client.run(relay.address, generate=SHORT))
    assert (answer.text, len(relay.requests)) == ("Hello world", 3)


def test_a_step_that_always_fails_is_an_error_with_the_partial_text(client, server):
    with Relay(server) as relay:
        lines = client.run(relay.address, generate={"prompt_token_ids": script(HELLO, FAIL)}, max_resumes=1)
    assert (failure_in(lines), len(relay.requests)) == (Failure("INTERNAL", "", "Hello", [HELLO]), 2)


def test_one_deadline_covers_all_attempts(client, server):
    with Relay(server, cut(1, "Hello", pause=0.3), silence) as relay:
        failure = failure_in(client.run(relay.address, generate=SHORT, timeout_seconds=3))
    first, second = relay.seconds_left
    assert (failure.code, failure.text) == ("DEADLINE_EXCEEDED", "Hello")
    assert second < first - 0.2 < 3
