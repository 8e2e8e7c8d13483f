import signal
from contextlib import ExitStack

import pytest
from grpc_health.v1 import health_pb2

from lastword.v1 import models_pb2
from tests.support.scripted import HANG, held, script
from tests.support.scripted_server import scripted_server, write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server, finish, refusal_of, run_lastword, wait_for
from tests.support.smollm import HELLO, SMOLLM, WORLD
from tests.support.tiny import write_checkpoint


def test_the_port_answers_while_a_model_loads(tmp_path):
    with ExitStack() as stack:
        with held(tmp_path / "model"):
            server = stack.enter_context(scripted_server(tmp_path, wait=False))
            watch = server.health.Watch(health_pb2.HealthCheckRequest())
            refused = server.refusal(prompt="Hi")
            assert (refused.code, refused.reason) == ("UNAVAILABLE", "MODEL_LOADING")
            assert [server.status(name) for name in ("liveness", "model")] == ["SERVING", "NOT_SERVING"]
            assert [server.probe(path)[0] for path in ("/livez", "/readyz", "/other")] == [200, 503, 404]
            assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING


def test_a_source_is_built_once_and_a_broken_model_stops_no_other(tmp_path):
    root = tmp_path / "repository"
    write_config(root / "good", source=write_checkpoint(tmp_path / "source"), precision="FP32")
    write_config(root / "bad", source=tmp_path / "nowhere")
    (root / ".git").mkdir()
    with Server("--model-repository", root) as server:
        assert not server.generate(prompt="the cat", max_tokens=2).started.reproducible
        assert {name: model.state for name, model in server.models().items()} == {
            "bad": models_pb2.MODEL_STATE_FAILED,
            "good": models_pb2.MODEL_STATE_READY,
        }
        refused = server.refusal(model="bad", prompt="Hi")
        assert (refused.code, "neither a folder" in refused.message) == ("FAILED_PRECONDITION", True)
        assert [server.status(name) for name in ("", "good", "bad")] == [
            "NOT_SERVING",
            "SERVING",
            "NOT_SERVING",
        ]
    with Server("--model-repository", root) as server:
        assert "building good" not in server.log


def test_a_build_that_failed_is_tried_again_until_the_replica_is_ready(tmp_path):
    root = tmp_path / "repository"
    write_config(root / "model", source=tmp_path / "late", precision="FP32")
    with Server("--model-repository", root, "--repository-poll-secs", 0.2, wait=False) as server:
        server.wait_for_log("model failed to load")
        assert server.status() == "NOT_SERVING"
        write_checkpoint(tmp_path / "source").rename(tmp_path / "late")
        wait_for(lambda: server.status() == "SERVING")
        assert len(server.generate(prompt="the cat", max_tokens=2, ignore_eos=True).ids) == 2


def test_stopping_during_a_build_leaves_nothing(tmp_path):
    write_config(tmp_path / "model", source=SMOLLM)
    with Server("--model-repository", tmp_path, wait=False) as server:
        wait_for(lambda: any(tmp_path.rglob("model.onnx.data")))
        server.process.terminate()
        assert server.process.wait() == 0
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "config.pbtxt"]


@pytest.mark.parametrize("flag", ["--grpc-port", "--metrics-port"])
def test_a_second_server_on_the_same_port_exits_and_names_it(real, smollm_int8, flag):
    taken = real.address if flag == "--grpc-port" else real.probes
    free = ("--grpc-port", 0, "--metrics-port", 0)
    result = run_lastword(
        "serve", "--model-repository", smollm_int8.parents[1], *free, flag, taken.split(":")[1]
    )
    assert (result.returncode, f"cannot listen on {taken}" in result.stderr) == (1, True)
    assert "add_port" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--tls-cert", "a.pem"], "both --tls-cert and --tls-key"),
        (["--load-model", "a"], "needs --model-control-mode explicit"),
        (["--idle-unload-seconds", 1], "needs --load-on-demand"),
        (["--drain-seconds", "nan"], "not a number"),
    ],
)
def test_flags_that_make_no_sense_are_refused(flags, complaint):
    result = run_lastword("serve", *flags)
    assert (result.returncode, complaint in result.stderr) == (2, True)


def test_flags_can_come_from_the_environment(tmp_path):
    write_scripted_version(tmp_path / "model/1")
    variables = {"LASTWORD_MODEL_REPOSITORY": str(tmp_path), "LASTWORD_THREADS": "3"}
    with Server(command=SCRIPTED, env=variables) as server:
        assert "3 threads" in server.log


def test_an_empty_repository_is_an_error_with_the_remedy(tmp_path):
    result = run_lastword("serve", "--model-repository", tmp_path)
    assert (result.returncode, "lastword pull" in result.stderr) == (1, True)


def test_sigterm_lets_an_answer_finish_and_refuses_the_queued_and_the_new(tmp_path):
    with scripted_server(tmp_path, config="max_batch_size: 1", step_seconds=0.01) as server:
        with held(tmp_path / "model"):
            running = server.call(prompt="Hi", max_tokens=200)
            started, queued = next(running), server.call(prompt="Hi")
            wait_for(lambda: server.ask("GetLoad").queued_request_count)
            server.process.terminate()
            assert refusal_of(lambda: next(queued)).reason == "DRAINING"
            assert server.refusal(prompt="Hi").code == "UNAVAILABLE"
            assert [server.status(name) for name in ("", "liveness")] == ["NOT_SERVING", "SERVING"]
        assert finish(running, started).reason == "MAX_TOKENS"
        assert server.process.wait() == 0


def test_during_the_drain_delay_the_server_is_unready_but_still_accepts(tmp_path):
    with scripted_server(tmp_path, "--drain-delay-seconds", 600, step_seconds=0.01) as server:
        server.process.terminate()
        wait_for(lambda: server.status() == "NOT_SERVING")
        call = server.call(prompt="Hi", max_tokens=60000)
        started = next(call)
        server.process.send_signal(signal.SIGINT)  # a second signal ends the waiting
        assert finish(call, started).reason == "SHUTDOWN"
        assert server.process.wait() == 0


@pytest.mark.parametrize("then", [(), (HANG,)], ids=["running", "hung"])
def test_after_the_grace_an_answer_gets_shutdown_without_its_held_text(tmp_path, then):
    with scripted_server(tmp_path, "--drain-seconds", 0.3, step_seconds=0.01) as server:
        call = server.call(prompt_token_ids=script(WORLD, HELLO, *then), stop=["Hello!"], max_tokens=60000)
        read = [next(call), next(call)]
        server.process.terminate()
        answer = finish(call, *read)
        assert (answer.reason, answer.text) == ("SHUTDOWN", " world" + "Hello" * (len(answer.ids) - 2))
        assert server.process.wait() == 0
