import json

import pytest

from tests.support.gateway import Gateway, write_model
from tests.support.scripted import FAIL, script
from tests.support.scripted_server import scripted_server
from tests.support.server import refusal_of, wait_for
from tests.support.smollm import EOS, HELLO, WORLD

TRACE_ID, PARENT_ID = "ab" * 16, "cd" * 8


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that has had one call of each outcome."""
    root = tmp_path_factory.mktemp("observed")
    with scripted_server(
        root, "--log-format", "json", step_seconds=0.005, config="max_batch_size: 1"
    ) as server:
        traced = server.with_headers(traceparent=f"00-{TRACE_ID}-{PARENT_ID}-01")
        traced.generate(request_id="whole", prompt_token_ids=script(HELLO, WORLD, WORLD, EOS))
        server.with_headers(traceparent="nonsense").generate(
            request_id="failed", prompt_token_ids=script(FAIL)
        )
        server.refusal(request_id="refused", messages=[{"role": "confidential"}])
        server.refusal(request_id="lost", model="confidential")
        call = server.call(request_id="left", prompt="confidential", max_tokens=60000)
        next(call)
        call.cancel()
        server.wait_for_log("CANCELLED")
        yield server


def test_each_request_gets_one_line_of_json_with_its_id_and_none_of_its_text(server):
    lines = [line for line in map(json.loads, server.log.splitlines()) if line["message"] == "request"][:5]
    assert [(line["id"], line["outcome"]) for line in lines] == [
        ("whole", "EOS"),
        ("failed", "ERROR"),
        ("refused", "REFUSED"),
        ("lost", "REFUSED"),
        ("left", "CANCELLED"),
    ]
    expected = {
        "model": "model",
        "version": 1,
        "prompt_tokens": 6,
        "completion_tokens": 3,
        "trace_id": TRACE_ID,
    }
    assert expected.items() <= lines[0].items()
    assert "confidential" not in server.log + server.probe("/metrics")[1]


def test_an_id_cannot_forge_a_line_or_a_field_of_the_text_log(scripted, play):
    play(EOS, request_id='x outcome=FORGED"\n\x1b[2JFORGED')
    [line] = [line for line in scripted.log.splitlines() if "FORGED" in line]
    assert r' id="x outcome=FORGED\"\n\u001b[2JFORGED" method=Generate ' in line


def test_the_header_names_a_request_that_has_no_id_of_its_own(scripted):
    def named(header, **fields):
        client = scripted.with_headers(**{"x-request-id": header})
        return client.generate(model="model", prompt_token_ids=script(EOS), **fields).started.request_id

    assert (named("from-proxy"), named("from-proxy", request_id="own")) == ("from-proxy", "own")
    assert scripted.log.count("id=from-proxy ") == 1
    assert refusal_of(lambda: named("x" * 2000)).field == "x-request-id"


def test_the_http_port_has_the_metrics_under_its_keys(tmp_path):
    write_model(tmp_path / "model")
    with Gateway(tmp_path, "--api-key", "word") as server:
        assert server.fetch("/metrics").status == 401
        reply = server.fetch("/metrics", headers={"Authorization": "Bearer word"})
        assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        assert b'lastword_model_ready{model="model"} 1.0\n' in reply.data
        assert b"vllm:num_requests_waiting 0.0\n" in reply.data


def test_counters_and_histograms(server):
    assert [
        server.metric("lastword_requests_total", model="model", stop_reason=r) for r in ("EOS", "ERROR")
    ] == [1, 1]
    assert server.metric("lastword_refusals_total", model="", reason="MODEL_NOT_FOUND") == 1
    tokens, answers = (
        server.metric("lastword_completion_tokens_total"),
        server.metric("lastword_time_to_first_token_seconds_count"),
    )
    assert tokens >= 3
    assert server.metric("lastword_time_between_tokens_seconds_count") == tokens - answers
    assert server.metric("lastword_time_between_tokens_seconds_bucket", le="0.005") == 0
    assert (
        server.metric("lastword_queue_seconds_count") == server.metric("lastword_request_seconds_count") >= 3
    )


def test_gauges_and_get_load_show_who_runs_and_who_waits(server):
    running = server.call(request_id="first", prompt="confidential", max_tokens=60000)
    next(running), next(running)
    waiting = [server.call(prompt="Hi") for _ in range(2)]
    load = wait_for(lambda: (load := server.ask("GetLoad")).queued_request_count == 2 and load)
    [sequence] = load.sequences
    assert (load.running_request_count, sequence.request_id, sequence.usage.completion_token_count > 0) == (
        1,
        "first",
        True,
    )
    assert "confidential" not in str(load)
    for ours, gateways, value in (("running", "running", 1), ("queued", "waiting", 2)):
        assert server.metric(f"lastword_requests_{ours}", model="model") == value
        assert server.metric(f"vllm:num_requests_{gateways}") == value
    assert 0 < load.cache_usage <= server.metric("lastword_kv_cache_usage_ratio") < 1

    for call in (*waiting, running):
        call.cancel()
    wait_for(
        lambda: server.metric("vllm:kv_cache_usage_perc") == server.metric("lastword_requests_running") == 0
    )
