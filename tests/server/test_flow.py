"""Queues, time limits, and callers who are slow or leave."""

import datetime
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support.scripted import FAIL, HANG, NAN, script
from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server, finish, wait_for
from tests.support.smollm import APPLE, EOS, HELLO, OWL, WORLD

BRIEF = datetime.timedelta(milliseconds=300)


def try_generate(server, **fields):
    try:
        return server.generate(**fields)
    except grpc.RpcError as error:
        assert error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED  # noqa: PT017
        return None


@pytest.fixture
def blocker(scripted, request):
    """Takes the only place of a slow model, for ten minutes unless it is cancelled."""
    call = scripted.call(model=getattr(request, "param", "slow"), prompt="Hi", max_tokens=60000)
    next(call)
    yield call
    scripted.leave(call)


def test_a_full_queue_refuses_with_pushback_and_a_leaver_frees_its_place(scripted, blocker):
    first, second = (scripted.call(model="slow", prompt_token_ids=script(HANG)) for _ in range(2))
    wait_for(lambda: first.done() or second.done())
    refused = scripted.refusal(model="slow", prompt="Hi")
    assert (refused.code, refused.reason) == ("RESOURCE_EXHAUSTED", "QUEUE_FULL")
    assert int(refused.trailers["grpc-retry-pushback-ms"]) > 0

    first.cancel()
    second.cancel()
    wait_for(lambda: try_generate(scripted, model="slow", prompt="Hi", time_limit={"nanos": 1}))
    blocker.cancel()
    # Had the one who left been run, it would have hung the model.
    assert (
        wait_for(lambda: try_generate(scripted, model="slow", prompt_token_ids=script(WORLD, EOS))).text
        == " world"
    )


@pytest.mark.parametrize("blocker", ["impatient"], indirect=True)
def test_a_wait_that_is_too_long_is_refused(scripted, blocker):
    refused = scripted.refusal(model="impatient", prompt="Hi")
    assert (refused.code, refused.reason) == ("RESOURCE_EXHAUSTED", "QUEUE_TIMEOUT")


def test_a_time_limit_ends_a_queued_request_cleanly(play, blocker):
    answer = play(model="slow", time_limit=BRIEF)
    assert (answer.text, answer.deltas, answer.reason) == ("", [], "TIME_LIMIT")
    assert answer.done.timings.queue.ToTimedelta() >= BRIEF * 0.99


def test_a_deadline_cancels_a_request_and_stops_its_work(scripted, play):
    with pytest.raises(grpc.RpcError) as caught:
        list(scripted.call(model="slow", prompt="Hi", max_tokens=60000, timeout=0.3))
    assert caught.value.code() is grpc.StatusCode.DEADLINE_EXCEEDED
    assert play(WORLD, EOS, model="slow").text == " world"


def test_a_time_limit_sends_the_held_text_even_if_the_engine_hangs(tmp_path):
    write_scripted_version(tmp_path / "model/1")
    with Server("--model-repository", tmp_path, command=SCRIPTED) as server:
        prompt = script(HELLO, WORLD, OWL[0], HANG)
        answer = server.generate(prompt_token_ids=prompt, stop=["world peace"], time_limit={"seconds": 1})
    assert (answer.text, answer.reason) == ("Hello world\ufffd", "TIME_LIMIT")


def stalled_call(server, model):
    """Asks for over 4 MB, and stops reading after `started`."""
    call = server.call(model=model, prompt="Hi", max_tokens=10000, logprobs=20, sampling={"temperature": 0})
    return call, next(call)


def test_one_who_stops_reading_delays_nobody_and_loses_nothing(scripted):
    call, started = stalled_call(scripted, "single")
    # The model has one place, so another call gets in only once the whole answer waits in its buffer.
    assert (
        wait_for(lambda: try_generate(scripted, model="single", prompt_token_ids=script(EOS))).reason == "EOS"
    )
    answer = finish(call, started)
    assert len(answer.ids) == len(answer.logprobs) == 10000
    assert sum(delta.ByteSize() for delta in answer.deltas) > 4 << 20


def test_a_cancel_during_a_pending_write_frees_the_place(scripted):
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with scripted.connect(options=options) as narrow:
        call = narrow.call(model="single", request_id="narrow", prompt="Hi", max_tokens=60000, logprobs=20)
        next(call)
        scripted.generate(model="slow", prompt="Hi", max_tokens=50)  # time for the window to fill
        call.cancel()
        assert scripted.wait_for_log(r" id=narrow .*outcome=(\w+)")[1] == "CANCELLED"
        assert scripted.generate(model="single", prompt_token_ids=script(EOS)).reason == "EOS"


def test_random_calls_cancels_and_failures_each_end_once_and_leave_no_place_taken(tmp_path):
    write_scripted_version(tmp_path / "model/1", step_seconds=0.001, blocks=12)
    write_config(tmp_path / "model", "max_batch_size: 4", max_queue_size=2)

    def one_call(seed):
        rng = random.Random(seed)
        ids = rng.choices([HELLO, WORLD, APPLE, *OWL, EOS, NAN, FAIL], [30] * 7 + [3, 1, 1], k=40)
        limit = {"time_limit": {"nanos": rng.randrange(1, 50_000_000)}} if rng.random() < 0.3 else {}
        fields = {"prompt_token_ids": script(*ids), "max_tokens": 30, "stop": ["world apple"], **limit}
        if rng.random() < 0.2:
            call = server.call(**fields)
            call.initial_metadata() if rng.random() < 0.7 else None
            call.cancel()
            return "cancelled"
        if answer := try_generate(server, **fields):
            assert answer.ids == ids[: len(answer.ids)]
            return answer.reason
        return "refused"

    with Server("--model-repository", tmp_path, command=SCRIPTED) as server, ThreadPoolExecutor(6) as pool:
        outcomes = set(pool.map(one_call, range(400)))
        assert outcomes >= {"EOS", "STOP_STRING", "MAX_TOKENS", "TIME_LIMIT", "ERROR", "cancelled"}
        assert server.generate(prompt="Hi").done.usage.completion_token_count == 12 * 16 - 1
        assert all(pool.map(lambda _: server.generate(prompt="Hi", max_tokens=40), range(6)))
        assert "Traceback" not in server.log
