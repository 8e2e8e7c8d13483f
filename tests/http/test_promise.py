"""The promise of one true ending, on every route that generates."""

import json
import random
import signal
import time
from contextlib import ExitStack

import pytest

from tests.support.gateway import (
    EOS,
    FAIL,
    HANG,
    ONE_OF_EACH_DIALECT,
    ROUTES,
    Gateway,
    body_for,
    ending_in,
    events,
    raw,
    scripted_body,
    tell,
    text_in,
    write_model,
)
from tests.support.scripted import held
from tests.support.server import wait_for

each_route = pytest.mark.parametrize("route", ROUTES)
each_dialect = pytest.mark.parametrize("route", ONE_OF_EACH_DIALECT)
both_ways = pytest.mark.parametrize("stream", [False, True])

FINISHES = {
    "/v1/responses": ("completed", "incomplete"),
    "/completion": ("eos", "limit"),
    "/v1/messages": ("end_turn", "max_tokens"),
}


@each_dialect
def test_capacity_is_free_before_the_ending_is_sent(gateway, route):
    for _ in range(200):
        with gateway.stream(route, scripted_body(route, EOS, "single")) as told:
            assert next(filter(None, map(ending_in, told)))[1] == "EOS"


@each_route
@both_ways
def test_the_last_token_is_not_lost_to_a_possible_stop(gateway, route, stream):
    ended, cut = (
        gateway.play(route, f"Hello world{EOS}", stop=["world peace"], max_tokens=limit, stream=stream)
        for limit in (None, 2)
    )
    assert [(ended.text, ended.reason), (cut.text, cut.reason)] == [
        ("Hello world", "EOS"),
        ("Hello world", "MAX_TOKENS"),
    ]
    assert (ended.finish, cut.finish) == FINISHES.get(route, ("stop", "length"))


@each_route
@both_ways
def test_an_immediate_eos_is_a_success_with_finite_timings(gateway, route, stream):
    told = gateway.play(route, EOS, stream=stream)  # its parser refuses NaN and Infinity
    assert (told.text, told.reason) == ("", "EOS")
    assert '"tokens_per_second": 0.0' in json.dumps(told.last)


@each_route
@pytest.mark.parametrize("limit", [None, -1])
def test_a_model_that_never_stops_ends_at_its_default(gateway, route, limit):
    told = gateway.play(route, "", model="small", max_tokens=limit)
    assert (told.text, told.reason) == ("Hello" * 9, "MAX_TOKENS")


@each_route
def test_the_true_reason_shows_where_the_dialect_has_no_word_for_it(gateway, route):
    assert gateway.play(route, "", model="small", max_tokens=100).reason == "CONTEXT_FULL"
    told = gateway.play(route, "Hello\nworld", stop="\n")
    assert (told.text, told.reason) == ("Hello", "STOP_STRING")


@each_route
def test_one_seed_gives_the_text_that_grpc_gives(gateway, route):
    question, sampling = "Name the colour of", {"seed": 7, "temperature": 1.3, "top_k": 30}
    body = body_for(route, message=question, prompt=question, model="smollm", max_tokens=8, **sampling)
    proto = (
        {"prompt": question} if "prompt" in body else {"messages": [{"role": "user", "content": question}]}
    )
    expected = gateway.generate(model="smollm", max_tokens=8, sampling=sampling, **proto).text
    assert expected
    assert [gateway.answer(route, body | {"stream": way}).text for way in (False, True)] == [expected] * 2


@each_route
def test_a_failure_is_an_error_event_or_a_500(gateway, route):
    told = gateway.play(route, f"Hello world{FAIL}", stream=True)
    assert (told.text, told.finish, told.reason) == ("Hello world", None, "ERROR")
    reply = gateway.fetch(route, scripted_body(route, f"Hello world{FAIL}"))
    assert (reply.status, reply.json["lastword"]) == (500, {"stop_reason": "ERROR"})
    assert "scripted failure" in reply.complaint


@each_dialect
@both_ways
def test_a_caller_who_leaves_frees_its_place_running_or_queued(gateway, route, stream):
    body = scripted_body(route, "", "slow", max_tokens=60_000, stream=stream)
    before = gateway.metric("lastword_requests_total", model="slow", stop_reason="CANCELLED")
    with gateway.sent(route, body):
        wait_for(lambda: gateway.load() == (1, 0))
        with gateway.sent(route, body):
            wait_for(lambda: gateway.load() == (1, 1))
            full = gateway.fetch(route, body)
            assert (full.status, full.headers["Retry-After"]) == (429, "1")
        wait_for(lambda: gateway.load() == (1, 0))
    wait_for(lambda: gateway.load() == (0, 0))
    assert gateway.metric("lastword_requests_total", model="slow", stop_reason="CANCELLED") == before + 2


@both_ways
def test_when_one_choice_is_refused_or_fails_the_others_stop(gateway, stream):
    endless = {"model": "slow", "prompt": raw(""), "max_tokens": 60_000, "stream": stream}
    assert gateway.fetch("/v1/completions", endless | {"n": 3}).status == 429
    assert gateway.load() == (0, 0)
    assert gateway.fetch("/v1/completions", endless | {"prompt": [raw(""), [99_999]]}).status == 400
    assert gateway.load() == (0, 0)
    failed = gateway.fetch("/v1/completions", endless | {"prompt": [raw(FAIL), raw("")]})
    assert (failed.status, b"scripted failure" in failed.data) == (200 if stream else 500, True)
    assert b"[DONE]" not in failed.data
    assert gateway.load() == (0, 0)


def test_a_drain_ends_streams_with_an_error_and_refuses_the_rest(tmp_path):
    write_model(tmp_path / "model", f"max_batch_size: {2 * len(ROUTES)}", step_seconds=0.01)
    with Gateway(tmp_path, "--drain-seconds", 1) as gateway, ExitStack() as stack:

        def send(route, stream):
            body = scripted_body(route, "", max_tokens=60_000, stream=stream)
            return stack.enter_context(gateway.sent(route, body))

        streams, others = ([send(route, stream) for route in ROUTES] for stream in (True, False))
        wait_for(lambda: gateway.load() == (2 * len(ROUTES), 0))
        queued = send("/completion", True)
        wait_for(lambda: gateway.load()[1] == 1)
        gateway.process.send_signal(signal.SIGTERM)

        refused = queued.getresponse()
        assert (refused.status, refused.headers["Connection"]) == (503, "close")
        for route, connection in zip(ROUTES, streams, strict=True):
            told = tell(route, events(connection.getresponse()))
            assert (told.text[:5], told.finish, told.reason) == ("Hello", None, "SHUTDOWN")
        for route, connection in zip(ROUTES, others, strict=True):
            response, status = connection.getresponse(), 529 if route == "/v1/messages" else 503
            assert (response.status, json.load(response)["lastword"]) == (status, {"stop_reason": "SHUTDOWN"})
        assert gateway.process.wait() == 0


def test_health_is_503_while_loading_and_when_the_engine_hangs(tmp_path):
    write_model(tmp_path / "model")
    with ExitStack() as stack:
        with held(tmp_path / "model"):
            gateway = stack.enter_context(Gateway(tmp_path, "--step-timeout-seconds", 0.5, wait=False))
            loading = gateway.fetch("/health")
        assert (loading.status, loading.complaint) == (503, "Loading model")
        wait_for(lambda: gateway.fetch("/health").status == 200)
        assert gateway.ok("/props")["default_generation_settings"]["model"] == "model"
        told = gateway.events("/completion", {"prompt": raw(f"Hello{HANG}")})
        assert (text_in(told[0]), ending_in(told[-1])) == ("Hello", (None, "ERROR"))
        assert gateway.fetch("/health").status == 503


@each_dialect
@both_ways
def test_callers_who_leave_at_any_moment_are_let_go_quietly(gateway, route, stream):
    rng, logged = random.Random(0), len(gateway.log)
    for _ in range(20):
        with ExitStack() as stack:
            for tokens in (1, 1, 5, 300):
                body = scripted_body(route, "", max_tokens=tokens, stream=stream)
                headers = rng.choice([{}, {"Expect": "100-continue"}, {"Content-Length": "9999"}])
                stack.enter_context(gateway.sent(route, body, headers))
            time.sleep(rng.choice([0, rng.uniform(0, 0.02)]))
    assert gateway.play(route, EOS, stream=stream).reason == "EOS"
    wait_for(lambda: gateway.load() == (0, 0))
    assert " ERROR " not in gateway.log[logged:]
