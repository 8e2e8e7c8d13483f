"""Busy is SERVING. Dead, hung and half-broken are not."""

import shutil

import pytest
from grpc_health.v1 import health_pb2

from lastword.rpc.triton import protocol_pb2, protocol_pb2_grpc
from tests.support.gateway import Gateway
from tests.support.scripted import BREAK_ENGINE, HANG, held, script
from tests.support.scripted_server import scripted_server, write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server, finish, wait_for
from tests.support.smollm import EOS, WORLD


def statuses(server, model="model"):
    probes = [server.probe(path)[0] == 200 for path in ("/livez", "/readyz")]
    return [server.status(name) == "SERVING" for name in ("liveness", "", model)] + probes


def test_probes_are_answered_during_a_long_prompt_and_a_full_queue(smollm_int8, tmp_path):
    write_config(tmp_path / "model", "max_batch_size: 1", max_queue_size=1)
    (tmp_path / "model/1").symlink_to(smollm_int8)
    with Server("--model-repository", tmp_path) as server:
        running = server.call(prompt_token_ids=range(4000))
        next(running)
        queued = server.call(prompt="Hi")
        wait_for(lambda: server.ask("GetLoad").queued_request_count)
        assert server.refusal(prompt="Hi").reason == "QUEUE_FULL"
        assert all(statuses(server))
        [sequence] = server.ask("GetLoad").sequences
        assert (sequence.usage.completion_token_count, queued.done()) == (0, False), "the probes did not wait"


def test_when_the_engine_dies_open_streams_get_done_and_a_load_mends_it(tmp_path):
    with scripted_server(
        tmp_path, "--model-control-mode", "explicit", "--load-model", "*", step_seconds=0.01
    ) as server:
        bystander = server.call(prompt="Hi", max_tokens=60000)
        started = next(bystander)
        assert server.generate(prompt_token_ids=script(BREAK_ENGINE)).reason == "ERROR"
        assert finish(bystander, started).reason == "ERROR"
        assert not any(statuses(server))
        assert server.refusal(prompt="Hi").reason == "MODEL_FAILED"

        server.ask("LoadModel", model="model")
        wait_for(lambda: all(statuses(server)))
        assert server.generate(prompt_token_ids=script(WORLD, EOS)).text == " world"


def test_a_hung_engine_ends_its_streams_and_is_unhealthy_until_it_moves_again(tmp_path):
    write_scripted_version(tmp_path / "other/1")
    with scripted_server(tmp_path, "--step-timeout-seconds", 0.5) as server:
        prompt = script(WORLD)
        with held(tmp_path / "model", after=len(prompt)):
            answer = server.generate(model="model", prompt_token_ids=prompt)
            assert (answer.text, answer.reason, "hung" in answer.done.error) == (" world", "ERROR", True)
            assert not any(statuses(server))
        wait_for(lambda: all(statuses(server)))

        assert server.generate(model="model", prompt_token_ids=script(HANG)).reason == "ERROR"
        assert server.generate(model="other", prompt_token_ids=script(WORLD, EOS)).text == " world"
        assert not any(statuses(server))


def break_version(folder):
    write_scripted_version(folder, files={"generation_config.json": {"top_p": 7}})


def readiness(server):
    """What every surface says. They must agree."""
    triton = protocol_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    [answer] = {
        server.status() == "SERVING",
        server.status("lastword.v1.InferenceService") == "SERVING",
        server.probe("/readyz")[0] == 200,
        server.fetch("/health").status == 200,
        triton.ServerReady(protocol_pb2.ServerReadyRequest()).ready,
    }
    return answer


@pytest.fixture
def half_broken(tmp_path):
    write_scripted_version(tmp_path / "good/1")
    break_version(tmp_path / "chat/1")
    return tmp_path


def test_a_model_that_fails_at_start_up_keeps_the_server_unready_but_a_later_failure_does_not(half_broken):
    with Gateway(half_broken, "--model-control-mode", "poll", "--repository-poll-secs", 0.05) as server:
        assert (readiness(server), server.status("liveness")) == (False, "SERVING")
        assert server.probe("/readyz") == (503, "no: it cannot serve chat\n")
        assert server.generate(model="good", prompt_token_ids=script(WORLD, EOS)).text == " world"

        watch = server.health.Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        write_scripted_version(half_broken / "chat/2")
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING

        break_version(half_broken / "chat/3")
        break_version(half_broken / "late/1")
        server.wait_for_log("chat failed to load: version 3: .*top_p")
        server.wait_for_log("late failed to load: .*top_p")
        shutil.rmtree(half_broken / "good")
        server.wait_for_log("good:1 is unloaded")
        assert readiness(server)
        assert (server.log.count("server is ready"), server.log.count("server is not ready")) == (1, 0)


def test_without_strict_readiness_one_model_is_enough(half_broken):
    with Gateway(half_broken, "--strict-readiness", "false") as server:
        assert (readiness(server), server.status("chat")) == (True, "NOT_SERVING")


def test_a_model_that_is_unloaded_on_purpose_is_not_missed_unless_it_was_the_last(half_broken):
    with Gateway(half_broken, "--model-control-mode", "explicit", "--load-model", "*") as server:
        assert not readiness(server)
        server.ask("UnloadModel", model="chat")
        assert readiness(server)
        server.ask("UnloadModel", model="good")
        assert not readiness(server)
        assert "not ready, since no model can serve" in server.log


@pytest.mark.parametrize(("at_start_up", "is_ready"), [("good", True), ("chat", False)])
def test_on_demand_only_the_models_of_start_up_are_needed(half_broken, at_start_up, is_ready):
    with Gateway(half_broken, "--load-on-demand", "--load-model", at_start_up) as server:
        assert server.refusal(model="chat", prompt="Hi").reason == "MODEL_FAILED"
        assert readiness(server) == is_ready


def test_a_server_that_has_lost_its_keys_is_unready_until_they_are_back(tmp_path):
    (keys := tmp_path / "keys").write_text("9f2c41e07ab35d68")
    write_scripted_version(tmp_path / "models/model/1")
    with Server(
        "--model-repository", tmp_path / "models", "--api-key-file", keys, command=SCRIPTED
    ) as server:
        keys.rename(tmp_path / "aside")
        server.wait_for_log("not ready, since it can let no caller in")
        assert statuses(server) == [True, False, False, True, False]
        (tmp_path / "aside").rename(keys)
        wait_for(lambda: all(statuses(server)))
