"""Starts a server on loopback, and speaks to it in its own protocol."""

import compileall
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

import grpc

import lastword
from lastword.bench.remote import RemoteModel
from lastword.bench.timing import Ask, BenchError
from lastword.v1 import models_pb2
from lastword.v1.models_pb2_grpc import ModelServiceStub

_TIMEOUT = 1800
_UNKNOWN_ID = -1


class Process:
    """A server that has finished loading, for the length of a `with` block."""

    def __init__(self, command: Sequence[object], port_flag: str) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._command = [*map(str, command), "--host", "127.0.0.1", port_flag, str(self.port)]

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile()
        began = time.monotonic()
        self._process = subprocess.Popen(self._command, stdout=self._log, stderr=self._log)
        try:
            while not self._has_loaded():
                if self._process.poll() is not None or time.monotonic() - began > _TIMEOUT:
                    raise BenchError(f"{self._command[0]} did not start:\n{self.last_words()}")
                time.sleep(0.02)
        except BaseException:
            self.__exit__()
            raise
        self.start_seconds = time.monotonic() - began
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read()[-2000:].decode(errors="replace")

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident memory now, or at its peak with VmHWM. Mapped files count. Linux only."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def forget_peak(self) -> None:
        Path(f"/proc/{self._process.pid}/clear_refs").write_text("5")

    def stream(self, ask: Ask) -> Generator[Sequence[int], None, None]:
        raise NotImplementedError

    def _has_loaded(self) -> bool:
        raise NotImplementedError


class Lastword(Process):
    def __init__(
        self,
        repository: Path,
        threads: int,
        entry: Sequence[object] = ("lastword",),
        device: str = "cpu",
        python: Sequence[object] = (sys.executable,),
    ) -> None:
        """`entry` is the module to run, and any arguments of its own."""
        # As pip does when it installs. A checkout that may write no bytecode would compile at every start.
        compileall.compile_dir(lastword.__path__[0], quiet=2)
        command = [
            *python,
            "-m",
            *entry,
            "serve",
            "--model-repository",
            repository,
            "--device",
            device,
        ]
        super().__init__([*command, "--threads", threads, "--metrics-port", 0], "--grpc-port")
        backoff = [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", backoff)

    def stream(self, ask: Ask) -> Generator[Sequence[int], None, None]:
        return RemoteModel(self.channel).stream(ask)

    def _has_loaded(self) -> bool:
        try:
            listed = ModelServiceStub(self.channel).ListModels(models_pb2.ListModelsRequest())
        except grpc.RpcError:
            return False
        return all(model.state != models_pb2.MODEL_STATE_LOADING for model in listed.models)


class Peer(Process):
    """llama-server, or anything that has its /health and /completion."""

    def __init__(self, command: Sequence[object]) -> None:
        super().__init__(command, "--port")

    def stream(self, ask: Ask) -> Generator[Sequence[int], None, None]:
        body = {"prompt": ask.prompt, "n_predict": ask.tokens, "ignore_eos": True, "stream": True}
        body |= {"temperature": ask.temperature, "top_k": ask.top_k, "top_p": ask.top_p, "seed": ask.seed}
        # Its default order has the temperature last, where it changes what top-p keeps.
        body["samplers"] = ["top_k", "temperature", "top_p"]
        count = 0
        with self._connect() as connection:
            connection.request("POST", "/completion", json.dumps(body))
            with connection.getresponse() as response:
                if response.status != 200:
                    raise BenchError(f"it refused: {response.read().decode()}")
                for line in (line for line in response if line.startswith(b"data: ")):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise BenchError(f"it failed: {event['error']}")
                    # It counts a token that is part of a character, but never sends it.
                    unsent = event["tokens_predicted"] - count - len(event["tokens"])
                    count = event["tokens_predicted"]
                    yield [_UNKNOWN_ID] * unsent + event["tokens"]

    def _has_loaded(self) -> bool:
        try:
            with self._connect() as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except OSError:
            return False

    def _connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=_TIMEOUT))
