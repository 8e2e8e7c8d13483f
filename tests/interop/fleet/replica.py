"""A replica with a repository of its own, and the two tiny models that go into it."""

import itertools
import shutil
import sys
import time
from contextlib import ExitStack

import grpc

from lastword.convert.pull import pull
from tests.interop.deployment import compose_services
from tests.support.encoders import bert_tensors, write_bert, write_modules
from tests.support.scripted_server import write_config
from tests.support.server import PATIENCE, Client, Server, wait_for
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint

MODELS = ("chat", "embedder")
UNPACED, STEADY, SLOW, PAUSED = 0, 0.2, 1, float("inf")  # seconds before each step
BROKEN = -1
TEXTS_PER_STEP = 2


def build_models(folder):
    """Gives a repository with two versions of each model, which differ in their weights."""
    for version in (1, 2):
        chat = write_checkpoint(folder / f"sources/chat-{version}", tensors=llama_tensors(LLAMA, version))
        tensors = {name: tensor * version for name, tensor in bert_tensors().items()}
        embedder = write_bert(folder / f"sources/embedder-{version}", tensors=tensors)
        write_modules(embedder, ("Pooling", {"pooling_mode_mean_tokens": True}))
        for model, source in zip(MODELS, (chat, embedder), strict=True):
            pull(str(source), folder / "built" / model)
    configure(folder / "built")
    return folder / "built"


def configure(repository, **parameters):
    both = "version_policy { latest { num_versions: 2 } }"
    write_config(repository / "chat", both, speculation="off", **parameters)  # so that a step is one token
    write_config(repository / "embedder", f"{both} max_batch_size: {TEXTS_PER_STEP}", **parameters)


class Replica(ExitStack):
    """It has Compose's flags, but for a short drain, and it polls its repository."""

    def __init__(self, host, folder, built):
        super().__init__()
        self.host, self.repository, self._built = host, folder / "models", built
        self._pace_file, self._changes = folder / "pace", itertools.count()
        _, *self._flags = compose_services()["replica-1"]["command"]
        self.add_version(1)
        configure(self.repository)

    def start(self):
        self.set_pace(STEADY)
        here = (f"--model-repository={self.repository}", *self.host.flags, "--threads=1", "--drain-seconds=1")
        polling = ("--model-control-mode=poll", "--repository-poll-secs=0.5")
        flags = (*self._flags, *here, *polling)
        command = (*self.host.prefix, sys.executable, "-m", "tests.interop.fleet.paced_server")
        environment = {"PACE_FILE": str(self._pace_file)}
        self._server = self.enter_context(Server(*flags, command=command, env=environment))
        self.connect()

    def connect(self):
        """The test's own connection, which no balancer sees."""
        channel = grpc.insecure_channel(self.host.back_door, [("grpc.use_local_subchannel_pool", 1)])
        self.client = self.enter_context(Client(channel))

    def kill(self):
        self.close()

    def drain(self):
        self._server.process.terminate()
        assert self._server.process.wait(PATIENCE) == 0
        self.close()

    def set_pace(self, seconds):
        """A model that is paused takes one step for each call of this."""
        new = self._pace_file.with_suffix(".new")
        new.write_text(f"{seconds} {next(self._changes)}")
        new.replace(self._pace_file)

    def count_calls(self):
        load = self.client.ask("GetLoad")
        return load.running_request_count + load.queued_request_count

    def add_version(self, version):
        for model in MODELS:
            staged = shutil.copytree(self._built / model / str(version), self.repository.parent / "staged")
            (self.repository / model).mkdir(parents=True, exist_ok=True)
            staged.rename(self.repository / model / str(version))

    def wait_for_default(self, version):
        def defaults():
            time.sleep(0.2)  # listing the models scans their folders
            return {model.version for model in self.client.models().values()}

        wait_for(lambda: defaults() == {version})
