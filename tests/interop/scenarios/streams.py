"""Whole answers, refusals, retries and leaving early."""

from lastword.core import limits
from lastword.v1 import inference_pb2 as pb
from tests.interop.client_driver import Failure, answer_in, failure_in
from tests.interop.relay import Relay
from tests.interop.scenarios.common import ENDLESS, SHORT, is_serving
from tests.support.scripted import script
from tests.support.server import wait_for
from tests.support.smollm import EOS


def test_an_answer_is_streamed(client, server):
    answer = answer_in(client.run(server.address, generate=SHORT))
    assert (answer.text, answer.reason, answer.started.model) == ("Hello world", "EOS", "model")


def test_an_empty_answer_is_no_error(client, server):
    answer = answer_in(client.run(server.address, generate={"prompt_token_ids": script(EOS)}))
    assert (answer.text, answer.reason) == ("", "EOS")


def test_a_refusal_of_the_request_itself_has_its_reason_and_is_not_retried(client, server):
    with Relay(server) as relay:
        failure = failure_in(client.run(relay.address, generate=SHORT | {"max_tokens": -1}))
    assert (failure, len(relay.requests)) == (Failure("INVALID_ARGUMENT", "INVALID_FIELD", "", []), 1)


def test_a_request_over_the_limit_fails_at_once_and_names_it(client, server):
    with Relay(server) as relay:
        failure = failure_in(client.run(relay.address, generate={"prompt": "a" * limits.MESSAGE_BYTES}))
    assert (failure.code, relay.requests) == ("INVALID_ARGUMENT", [])
    assert f"has {limits.MESSAGE_BYTES + 5} bytes, and the limit is {limits.MESSAGE_BYTES}" in failure.message


def test_a_full_server_is_tried_again(client, server):
    blocker = server.call(**ENDLESS)
    next(blocker)

    def refused_then_freed(responses, context):
        try:
            yield from responses
        finally:
            blocker.cancel()
            wait_for(lambda: not is_serving(server))

    with Relay(server, refused_then_freed) as relay:
        answer = answer_in(client.run(relay.address, generate=SHORT, max_resumes=0))
    assert (answer.text, relay.requests) == ("Hello world", [pb.GenerateRequest(**SHORT)] * 2)


def test_leaving_early_frees_the_place(client, server):
    """The model has one place, so the second call can start only if the first was cancelled."""
    lines = client.run(server.address, generate=ENDLESS, leave_after=2, repeat=2)
    assert [kind for line in lines for kind in line] == ["started", "delta"] * 2
