"""Changing models under traffic, in poll mode. Each test has a model of its own on one server."""

import functools
import shutil
import threading
from contextlib import contextmanager

import pytest

from lastword.convert.pull import pull
from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server, finish, wait_for
from tests.support.tiny import write_checkpoint


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("polled")


@pytest.fixture(scope="module")
def server(root):
    flags = ("--model-control-mode", "poll", "--repository-poll-secs", 0.05)
    with Server("--model-repository", root, *flags, command=SCRIPTED) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def model(server, root, tmp_path, request):
    return Model(server, root / request.node.originalname[-30:], tmp_path)


class Model:
    def __init__(self, server, folder, scratch):
        self.server, self.folder, self.name, self._scratch = server, folder, folder.name, scratch

    def publish(self, version, **behaviour):
        write_scripted_version(self._scratch / "version", **behaviour)
        self.folder.mkdir(exist_ok=True)
        (self._scratch / "version").rename(self.folder / str(version))

    def wait_until(self, condition):
        wait_for(lambda: (listed := self.server.models().get(self.name)) and condition(listed))

    def version(self, suffix=""):
        return self.server.generate(model=self.name + suffix, prompt="the", max_tokens=1).done.model_version

    @contextmanager
    def under_traffic(self):
        """Gives the versions that answered, in order. No call may fail."""
        versions, stop = [self.version()], threading.Event()

        def call():
            while not stop.wait(0.005):
                versions.append(None)
                versions[-1] = self.version()

        (thread := threading.Thread(target=call)).start()
        try:
            yield versions
        finally:
            stop.set()
            thread.join()
        assert None not in versions


def test_a_stream_ends_on_the_version_that_it_began_on(server, model):
    model.publish(1, step_seconds=0.01)
    model.wait_until(lambda listed: listed.versions == [1])
    call = server.call(model=model.name, prompt="Hi", max_tokens=300)
    started = next(call)
    with model.under_traffic() as versions:
        model.publish(2, load_seconds=0.3)
        wait_for(lambda: versions[-2:-1] == [2])
    assert versions == sorted(versions)
    answer = finish(call, started)
    assert (answer.done.model_version, answer.reason) == (1, "MAX_TOKENS")
    server.wait_for_log(f"{model.name}:1 is unloaded")


def test_a_half_copied_version_takes_over_only_when_it_is_whole(model, tmp_path):
    source = write_checkpoint(tmp_path / "source")
    (source / "generation_config.json").write_text("{}")
    whole = pull(str(source), model.folder)
    model.wait_until(lambda listed: listed.versions == [1])
    data = (whole / "model.onnx.data").read_bytes()

    with model.under_traffic() as versions:
        copy = shutil.copytree(
            whole, model.folder / "2", ignore=shutil.ignore_patterns("*.data", "generation*")
        )
        model.wait_until(lambda listed: "no generation_config.json" in listed.state_reason)
        (copy / "model.onnx.data").write_bytes(data[:9999])
        shutil.copy(whole / "generation_config.json", copy)
        model.wait_until(lambda listed: "cut short" in listed.state_reason)
        assert set(versions) - {None} == {1}
        (copy / "model.onnx.data").write_bytes(data)
        model.wait_until(lambda listed: listed.versions == [2] and not listed.state_reason)
    assert model.version() == 2


def test_a_canary_is_promoted_and_rolled_back_by_config_alone(server, model):
    write_config(model.folder, default_version=1, aliases="org/model")
    model.publish(1)
    model.publish(2, files={"generation_config.json": {}})
    model.wait_until(lambda listed: listed.versions == [1, 2])
    assert [model.version(suffix) for suffix in ("", ":2", ":latest")] == [1, 2, 2]
    assert server.generate(model="org/model:2", prompt="Hi", max_tokens=1).done.model == model.name

    cut = server.generate(model=model.name, prompt="the", max_tokens=2)
    with model.under_traffic():
        for default, former in ((2, 1), (1, 2)):
            write_config(model.folder, default_version=default, aliases="org/model")
            server.wait_for_log(f"{model.name}:{default} is now the default, in place of version {former}")
            assert (model.version(), server.models()[model.name].versions) == (default, [1, 2])
            is_default = functools.partial(server.metric, "lastword_model_version_default", model=model.name)
            assert (is_default(version=str(default)), is_default(version=str(former))) == (1, 0)
            resume = {"token_ids": cut.ids, "fingerprint": cut.started.fingerprint}
            seeded = {"prompt": "the", "max_tokens": 3, "sampling": {"seed": cut.done.seed}}
            *_, last = server.call(model=model.name, model_version=1, resume=resume, **seeded)
            assert (last.done.token_ids[:2], len(last.done.token_ids)) == (cut.ids, 3)
        assert server.log.count(f"{model.name}:1 is ready") == 1

        write_config(model.folder)
        model.wait_until(lambda listed: listed.versions == [2])
        assert server.refusal(model="org/model", prompt="Hi").code == "NOT_FOUND"
        write_config(model.folder, default_version=1)
        model.wait_until(lambda listed: listed.version == 1)
    assert server.log.count(f"{model.name}:2 is ready") == 1, "routing alone reloads nothing"


def test_the_former_default_stays_until_the_next_canary_or_a_policy(server, model):
    def promote(version, text=""):
        write_config(model.folder, text, default_version=version)
        model.wait_until(lambda listed: listed.version == version)
        return server.models()[model.name].versions

    write_config(model.folder, default_version=1)
    for version in (1, 2):
        model.publish(version)
    model.wait_until(lambda listed: listed.versions == [1, 2])
    assert promote(2) == [1, 2]
    model.publish(3, files={"generation_config.json": {"top_p": 7}})
    model.wait_until(lambda listed: "top_p" in listed.state_reason and listed.versions == [1, 2])
    model.publish(4)
    server.wait_for_log(f"{model.name}:2 is still the default; versions serving: 2, 4")
    assert promote(4, "version_policy { latest { num_versions: 1 } }") == [4]


def test_each_version_has_its_own_series(server, model):
    write_config(model.folder, "version_policy { all {} }")
    for version in (1, 2):
        model.publish(version)
    model.wait_until(lambda listed: listed.versions == [1, 2])
    for version in (1, 2):
        server.generate(model=f"{model.name}:{version}", prompt="the", max_tokens=3 * version)
    server.refusal(model=model.name, prompt="the", max_tokens=-1)
    running = server.call(
        model=f"{model.name}:1", prompt="the", max_tokens=60000, sampling={"temperature": 0}
    )
    next(running)

    def by_version(name):
        return [server.metric(f"lastword_{name}", model=model.name, version=version) for version in "12"]

    assert by_version("completion_tokens_total") == [3, 6]
    assert by_version("time_between_tokens_seconds_count")[1] == 5
    assert by_version("requests_total") == by_version("request_seconds_count") == [1, 1]
    assert (by_version("refusals_total"), by_version("requests_running")) == ([0, 1], [1, 0])
    server.leave(running)


def test_a_bad_change_leaves_what_was_serving_and_a_good_one_applies(server, model):
    model.publish(1)
    model.wait_until(lambda listed: listed.versions == [1])
    with model.under_traffic() as versions:
        write_config(model.folder, "\nmax_batch_sise: 1")
        model.wait_until(lambda listed: "config.pbtxt:2" in listed.state_reason)
        write_config(model.folder, default_version=5)
        model.publish(2)
        model.wait_until(lambda listed: "5 does not exist" in listed.state_reason and 2 in listed.versions)
        write_config(model.folder, default_version=1, context_length=10**6)
        model.wait_until(lambda listed: "positions" in listed.state_reason)
        write_config(model.folder, "dynamic_batching {} output []", default_version=1, context_length=99)
        model.wait_until(lambda listed: listed.context_length == 99)
    assert set(versions) == {1}
    assert server.log.count("lastword does not use dynamic_batching, output") == 1


def test_version_policies_and_removing_the_folder(server, model):
    write_config(model.folder, "version_policy { all {} }")
    for version in (1, 2, 10):
        model.publish(version)
    model.wait_until(lambda listed: listed.versions == [1, 2, 10])
    write_config(model.folder, "version_policy { latest { num_versions: 2 } }")
    model.wait_until(lambda listed: listed.versions == [2, 10])
    write_config(model.folder, "version_policy { specific { versions: [1] } }")
    model.wait_until(lambda listed: listed.versions == [1])
    shutil.rmtree(model.folder)
    wait_for(lambda: model.name not in server.models())


def test_when_the_newest_is_broken_from_the_start_an_older_one_serves(model):
    model.publish(2, files={"generation_config.json": {"top_p": 7}})
    model.publish(1)
    model.wait_until(lambda listed: listed.versions == [1] and "top_p" in listed.state_reason)


def test_a_broken_version_among_all_does_not_stop_a_rollback(model):
    write_config(model.folder, "version_policy { all {} }", default_version=2)
    for version, top_p in ((1, 1), (2, 1), (3, 7)):
        model.publish(version, files={"generation_config.json": {"top_p": top_p}})
    model.wait_until(lambda listed: listed.versions == [1, 2] and "top_p" in listed.state_reason)
    write_config(model.folder, "version_policy { all {} }", default_version=1)
    shutil.rmtree(model.folder / "2")
    model.wait_until(lambda listed: (listed.version, listed.versions) == (1, [1]))


def test_a_canary_never_stands_in_for_a_broken_default(server, model):
    write_config(model.folder, default_version=1)
    model.publish(1, files={"generation_config.json": {"top_p": 7}})
    model.publish(2)
    server.wait_for_log(f"{model.name}:2 is unloaded")
    assert server.refusal(model=model.name, prompt="Hi").reason == "MODEL_FAILED"


def test_a_version_whose_template_has_not_come_waits_for_it(model):
    model.publish(1)
    model.wait_until(lambda listed: listed.versions == [1])
    model.publish(2, files={"tokenizer_config.json": {}})
    model.wait_until(lambda listed: listed.versions == [1] and "no chat template" in listed.state_reason)
    (model.folder / "2/chat_template.jinja").write_text("Hi")
    model.wait_until(lambda listed: listed.versions == [2])


def test_broken_folders_take_no_alias_and_spoil_no_listing(server, root, model):
    write_config(model.folder, aliases="prod")
    model.publish(1)
    model.wait_until(lambda listed: listed.versions == [1])
    write_config(root / "0-first", aliases="prod")
    (root / "caf\udce9").mkdir()
    wait_for(lambda: all(name in server.models() for name in ("0-first", r"caf\xe9")))
    assert server.generate(model="prod", prompt="Hi", max_tokens=1).done.model == model.name
    assert server.metric("lastword_model_ready", model=model.name) == 1
