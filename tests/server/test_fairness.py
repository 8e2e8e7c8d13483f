"""One caller against the rest, in a model's queue and engine. tests/engine has the rules themselves."""

import contextlib

import grpc
import pytest

from tests.support.scripted import held, script
from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server, finish, refusal_of, wait_for
from tests.support.smollm import EOS, HELLO, PROSE, WORLD

ENDLESS = {"prompt": "Hi", "max_tokens": 60000, "sampling": {"temperature": 0}}


@pytest.fixture(scope="module")
def root(tmp_path_factory, smollm_int8):
    root = tmp_path_factory.mktemp("fairness")
    write_scripted_version(root / "usual/1", step_seconds=0.02)
    write_scripted_version(root / "small/1", step_seconds=0.001, blocks=40)
    write_config(root / "small", "max_batch_size: 2")
    write_config(root / "smollm", pooling="lasttoken")
    (root / "smollm/1").symlink_to(smollm_int8)
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server("--model-repository", root, command=SCRIPTED, env={"LASTWORD_API_KEY": "a,b"}) as server:
        yield server


@pytest.fixture
def greedy(server):
    return server.with_headers(authorization="Bearer a")


@pytest.fixture
def other(server):
    return server.with_headers(authorization="Bearer b")


def in_model(client):
    load = client.ask("GetLoad")
    return load.running_request_count + load.queued_request_count


@contextlib.contextmanager
def flooding(client, count, **fields):
    calls = [client.call(**fields) for _ in range(count)]
    try:
        wait_for(lambda: in_model(client) == count)
        yield calls
    finally:
        for call in calls:
            call.cancel()
        wait_for(lambda: not in_model(client))


@pytest.mark.parametrize("count", [32, 288])
def test_another_key_is_answered_beside_any_number_of_long_answers(greedy, other, count):
    with flooding(greedy, count, model="usual", **ENDLESS):
        wait_for(lambda: greedy.ask("GetLoad").running_request_count == 32)
        assert other.generate(model="usual", prompt_token_ids=script(WORLD, EOS)).text == " world"


def test_a_full_queue_refuses_the_key_that_filled_it(greedy, other):
    with flooding(greedy, 288, model="usual", **ENDLESS) as calls:
        assert greedy.refusal(model="usual", **ENDLESS).reason == "QUEUE_FULL"
        assert other.refusal(model="usual", prompt="").reason == "INVALID_FIELD"
        assert in_model(greedy) == 288, "a bad request displaces nobody"

        other.generate(model="usual", prompt_token_ids=script(EOS))
        [displaced] = wait_for(lambda: [call for call in calls if call.done()])
        refused = refusal_of(lambda: next(displaced))
        assert (displaced.code(), refused.reason) == (grpc.StatusCode.RESOURCE_EXHAUSTED, "QUEUE_FULL")
        assert int(refused.trailers["grpc-retry-pushback-ms"]) > 0


def test_an_answer_that_makes_way_goes_on_and_ends_as_it_would_alone(root, greedy, other):
    fields = {"model": "small", "prompt": "Hi", "max_tokens": 60, "ignore_eos": True}
    fields["sampling"] = {"temperature": 9, "seed": 1, "frequency_penalty": 0.5}
    alone = greedy.generate(**fields)
    with held(root / "small") as hold_after:
        calls = [greedy.call(**fields) for _ in range(2)]
        wait_for(lambda: in_model(greedy) == 2)
        hold_after(20)
        wait_for(lambda: greedy.ask("GetLoad").running_request_count == 2)
        calls += [other.call(**fields) for _ in range(2)]
        wait_for(lambda: in_model(greedy) == 4)
    assert [finish(call).ids for call in calls] == [alone.ids] * 4


def test_a_short_prompt_is_answered_in_the_middle_of_a_long_one_of_the_same_key(root, greedy):
    """The model stops in the long one's first step until both have come, and then in its last."""
    with held(root / "usual") as hold_after:
        long = greedy.call(model="usual", prompt_token_ids=script(EOS, length=4000))
        next(long)
        short = greedy.call(model="usual", prompt_token_ids=script(WORLD, EOS))
        wait_for(lambda: in_model(greedy) == 2)
        hold_after(3999)
        assert finish(short).text == " world"
        long.cancel()


def test_a_flood_leaves_another_keys_prefix_cached(greedy, other):
    chat = {"model": "small", "prompt_token_ids": script(EOS, length=65)}
    other.generate(**chat)
    for first in range(100, 112):
        greedy.generate(model="small", prompt_token_ids=[first] * 100, max_tokens=1)
    assert other.generate(**chat).done.usage.cached_token_count == 64


def test_many_long_stops_that_nearly_match_hold_text_and_stop_it_the_same_after_a_resume(greedy):
    stops = [f"{'Hello' * 200}{number:03}" for number in range(255)] + ["Hello" * 200 + " world"]
    ids = [HELLO] * 230 + [WORLD]
    fields = {"model": "small", "prompt_token_ids": script(*ids), "stop": stops, "sampling": {"seed": 1}}
    resume = {"token_ids": ids[:220], "text_byte_count": len("Hello") * 20}
    resumed = finish(greedy.call(**fields, resume=resume), ids=ids[:220], text="Hello" * 20)
    for answer in (greedy.generate(**fields), resumed):
        assert (answer.text, answer.done.stop_string, answer.ids) == ("Hello" * 30, stops[-1], ids)


def test_a_query_is_embedded_in_the_middle_of_a_decoders_long_text(greedy):
    """The text takes a score of steps, and is given up long before its end."""
    long = greedy.embed_call(model="smollm", texts=[PROSE * 20], truncate=True)
    wait_for(lambda: greedy.ask("GetLoad").running_request_count)
    [embedding], _ = greedy.embed(model="smollm", texts=["Hi"])
    assert len(embedding.values) == 576
    assert greedy.ask("GetLoad").running_request_count == 1
    assert long.cancel()
