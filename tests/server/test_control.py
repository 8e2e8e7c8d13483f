"""Loading and unloading by call and on demand."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from lastword.v1 import models_pb2
from tests.support.scripted import HANG, script
from tests.support.scripted_server import scripted_server, write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server, finish, refusal_of, wait_for

EXPLICIT = ("--model-control-mode", "explicit")


def test_without_the_explicit_mode_models_do_not_change(scripted):
    for method in ("LoadModel", "UnloadModel"):
        refused = refusal_of(lambda: scripted.ask(method, model="model"))  # noqa: B023
        assert (refused.code, refused.reason) == ("FAILED_PRECONDITION", "CONTROL_DISABLED")


def test_get_model_describes_it(real, scripted, smollm_int8):
    model = real.ask("GetModel").model
    assert (model.name, model.version, model.tasks) == ("smollm", 1, [models_pb2.TASK_GENERATE])
    assert (model.provider, model.cache_bytes_per_token) == ("CPUExecutionProvider", 30 * 2 * 3 * 132)
    assert model.cache_token_capacity == pytest.approx((1 << 30) / model.cache_bytes_per_token, abs=16)
    stored = (smollm_int8 / "model.onnx.data").stat().st_size
    assert model.weight_bytes == pytest.approx(stored * 66 / 68, rel=0.02), (
        "a scale is held in half its bytes"
    )
    base = scripted.ask("GetModel", model="base:3").model
    defaults = base.sampling_defaults
    assert (defaults.temperature, defaults.repetition_penalty, defaults.top_p, base.default_max_tokens) == (
        0,
        1.1,
        1,
        9,
    )


def test_an_unload_waits_for_its_streams_and_returns_the_memory(smollm_int8, tmp_path):
    write_config(tmp_path / "model")
    (tmp_path / "model/1").symlink_to(smollm_int8)
    with Server("--model-repository", tmp_path, *EXPLICIT) as server, ThreadPoolExecutor() as pool:
        memory = psutil.Process(server.process.pid).memory_info
        assert (server.refusal(prompt="Hi").reason, server.status()) == ("MODEL_NOT_LOADED", "NOT_SERVING")
        bare = memory().rss
        assert server.ask("LoadModel", model="model").model.versions == [1]
        loaded = memory().rss

        call = server.call(prompt="Hi", max_tokens=150, ignore_eos=True)
        started = next(call)
        (tmp_path / "model/2").symlink_to(smollm_int8)
        assert server.ask("LoadModel", model="model").model.versions == [2]
        unloading = pool.submit(server.ask, "UnloadModel", model="model")
        answer = finish(call, started)
        assert (answer.done.model_version, len(answer.ids)) == (1, 150)
        unloading.result()
        assert server.models()["model"].state == models_pb2.MODEL_STATE_UNLOADED
        assert memory().rss - bare < 0.25 * (loaded - bare)


def test_a_call_never_downloads_and_never_names_a_path(tmp_path):
    root = tmp_path / "repository"
    write_scripted_version(tmp_path / "outside/1")
    with scripted_server(root, *EXPLICIT, "--load-model", "model") as server:
        write_config(root / "remote", source="owner/model")
        refused = refusal_of(lambda: server.ask("LoadModel", model="remote"))
        assert (refused.code, "lastword pull" in refused.message) == ("FAILED_PRECONDITION", True)
        for name in ("../outside", str(tmp_path / "outside"), "model/../../outside", "", "x" * 20_000):
            assert refusal_of(lambda: server.ask("LoadModel", model=name)).code == "NOT_FOUND"  # noqa: B023
        assert "building" not in server.log
        assert server.generate(prompt="Hi", max_tokens=1).done.model == "model"


def test_offline_turns_a_needed_download_into_an_error(tmp_path):
    write_config(tmp_path / "repository/remote", source="owner/model")
    variables = {"HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": "http://127.0.0.1:9"}
    with Server("--model-repository", tmp_path / "repository", "--offline", env=variables) as server:
        assert "--offline forbids" in server.refusal(prompt="Hi").message


def test_a_model_loads_on_demand_once_and_unloads_when_idle(tmp_path):
    write_scripted_version(tmp_path / "pinned/1")
    flags = ("--load-on-demand", "--idle-unload-seconds", 0.3, "--load-model", "pinned")
    server = scripted_server(tmp_path, *flags, parameters={"aliases": "other/name"}, step_seconds=0.01)
    with server, ThreadPoolExecutor() as pool:
        assert (server.models()["model"].state, server.status("model")) == (
            models_pb2.MODEL_STATE_UNLOADED,
            "SERVING",
        )
        answers = pool.map(
            lambda _: server.generate(model="other/name", prompt="Hi", max_tokens=80), range(4)
        )
        assert {answer.reason for answer in answers} == {"MAX_TOKENS"}
        assert server.log.count("model:1 is ready") == 1

        server.wait_for_log("model:1 is unloaded")
        assert server.models()["pinned"].state == models_pb2.MODEL_STATE_READY
        write_scripted_version(tmp_path / "late/1")
        assert [
            server.generate(model=name, prompt="Hi", max_tokens=1).ids != [] for name in ("model", "late")
        ] == [True] * 2


def test_serving_a_built_repository_writes_nothing_and_calls_nobody(smollm_int8, tmp_path):
    """Python's audit hook sees its own files and sockets. The last lines look for those of native code."""
    program = """
import os, sys
def audit(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event.startswith(("socket.connect", "socket.get", "os.mkdir", "subprocess")):
        print("AUDIT", event, arguments, flush=True)
sys.addaudithook(audit)
from lastword.cli import main
main()
"""
    root = smollm_int8.parents[1]
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    command, variables = (
        (sys.executable, "-B", "-c", program),
        {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
    )
    with Server("--model-repository", root, command=command, cwd=tmp_path, env=variables) as server:
        server.generate(messages=[{"role": "user", "content": "Hi"}], max_tokens=2)
        ports = {int(address.split(":")[1]) for address in (server.address, server.probes)}
        assert {socket.laddr.port for socket in psutil.Process(server.process.pid).net_connections()} == ports
        assert "AUDIT" not in server.log
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before
    assert not os.listdir(tmp_path)  # noqa: PTH208


def test_on_demand_health_follows_breakage_and_repair_with_no_call(tmp_path):
    flags = ("--load-on-demand", "--repository-poll-secs", 0.05)
    with scripted_server(tmp_path, *flags, config="max_batch_sise: 1") as server:
        assert (server.status(), "max_batch_sise" in server.log) == ("NOT_SERVING", True)
        write_config(tmp_path / "model")
        wait_for(lambda: server.status() == "SERVING")


def test_unknown_names_do_not_each_scan_the_repository_and_new_ones_are_still_found(tmp_path):
    program = """
import sys, time
from tests.support.scripted_server import main
def audit(event, arguments):
    if event == "open" and str(arguments[0]).endswith("/bystander/config.pbtxt"):
        print("READ", flush=True)
        time.sleep(0.05)  # as for a large repository
sys.addaudithook(audit)
main()
"""
    write_config(tmp_path / "bystander")
    command = (sys.executable, "-c", program)
    with Server("--model-repository", tmp_path, "--load-on-demand", command=command) as server:
        began, per_scan = time.monotonic(), server.log.count("READ")
        for number in range(20):
            assert server.refusal(model=f"typo-{number}", prompt="Hi").reason == "MODEL_NOT_FOUND"
            assert refusal_of(lambda: server.ask("GetModel", model="org/typo:1")).code == "NOT_FOUND"
        scans = server.log.count("READ") / per_scan
        assert scans <= 2 + (time.monotonic() - began), "one at start-up, and then one a second"

        write_scripted_version(tmp_path / "late/1")
        assert server.generate(model="late:1", prompt="Hi", max_tokens=1).done.model == "late"
        assert server.log.count("READ") / per_scan == scans
        write_config(tmp_path / "later", aliases="org/later")
        wait_for(lambda: server.refusal(model="org/later", prompt="Hi").reason == "MODEL_FAILED")
        shutil.rmtree(tmp_path / "later")
        assert server.refusal(model="org/later", prompt="Hi").reason == "MODEL_NOT_FOUND"


def test_calls_that_wait_for_a_load_on_demand(tmp_path):
    for name, head, seconds in (("model", "LlamaForCausalLM", 1.1), ("encoder", "BertModel", 600)):
        config = {"architectures": [head], "max_position_embeddings": 99}
        write_scripted_version(tmp_path / name / "1", files={"config.json": config}, load_seconds=seconds)
    write_config(tmp_path / "model", max_queue_seconds=1)
    with Server("--model-repository", tmp_path, "--load-on-demand", command=SCRIPTED) as server:
        # An empty name means the only decoder, and its load is no time in the queue.
        calls = [server.call(prompt="Hi", max_tokens=1) for _ in range(4)]
        assert {finish(call).done.model for call in calls} == {"model"}

        waiting = server.call(model="encoder", prompt="Hi")
        assert (
            server.refusal(model="encoder", prompt="Hi", time_limit={"nanos": 2 * 10**8}).reason
            == "MODEL_LOADING"
        )
        server.process.terminate()
        assert refusal_of(lambda: next(waiting)).reason == "DRAINING"
        assert server.process.wait() == 0


def test_unloading_an_engine_that_hangs_returns_and_says_so(tmp_path):
    with scripted_server(tmp_path, *EXPLICIT, "--load-model", "*", "--step-timeout-seconds", 1) as server:
        call = server.call(prompt_token_ids=script(HANG))
        next(call)  # its step has begun
        server.leave(call)
        server.ask("UnloadModel", model="model")
        assert "is hung" in server.log
