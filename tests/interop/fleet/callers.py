"""The load: callers that each make one call after another, through one of our clients."""

import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.json_format import ParseDict

from lastword.v1 import inference_pb2 as pb
from tests.interop.client_driver import Driver, answer_in
from tests.interop.fleet.replica import TEXTS_PER_STEP

TOKENS, TEXTS, TOKENS_PER_TEXT = 12, 8 * TEXTS_PER_STEP, 8
MOST_CALLS = 5000


@dataclass
class Call:
    ended_at: float
    version: int | None
    """The one whose undisturbed result it gave. None if it failed, or gave anything else."""
    lines: list


class Caller:
    """`oracle` is an undisturbed server, with both versions."""

    def __init__(self, name, oracle):
        self.name, self.calls = name, []
        self._request = self.make_request(random.Random(name)) | {"request_id": name}
        self._expected = {version: self.ask(oracle, model_version=version) for version in (1, 2)}
        assert self._expected[1] != self._expected[2]
        self._lines = []

    def start(self, command, addresses):
        self._driver = Driver(command)
        lines = self._driver.start(*addresses, **{self.method: self._request}, repeat=MOST_CALLS)
        threading.Thread(target=self._record, args=[lines], daemon=True).start()

    def stop(self):
        self._driver.close()

    def _record(self, lines):
        with suppress(AssertionError):  # the driver has exited, and whoever waits for a call will say so
            for line in lines:
                self._lines.append(line)
                if not line.keys() & {"started", "delta"}:
                    ended, self._lines = self._lines, []
                    self.calls.append(Call(time.monotonic(), self._version_of(ended), ended))

    def _version_of(self, lines):
        try:
            version, result = self.read(lines)
        except (AssertionError, KeyError):
            return None
        return version if result == self._expected[version] else None


class Generating(Caller):
    method = "generate"

    def make_request(self, rng):
        sampling = {"temperature": 1, "seed": rng.getrandbits(32)}
        fields = {"max_tokens": TOKENS, "ignore_eos": True, "sampling": sampling}
        return {"model": "chat", "prompt": "the cat", **fields}

    def ask(self, oracle, **fields):
        return self._result(oracle.generate(**self._request, **fields))

    def read(self, lines):
        answer = answer_in(lines)
        return answer.started.model_version, self._result(answer)

    def has_begun(self, usage):
        """The client has passed on some of an answer that is running."""
        return usage.completion_token_count > 0 and len(self._lines) > 1

    def steps_left(self, usage):
        return TOKENS - usage.completion_token_count

    def _result(self, answer):
        return answer.started.fingerprint, answer.reason, answer.ids, answer.text


class Embedding(Caller):
    method = "embed"

    def make_request(self, rng):
        texts = [" ".join(rng.choices("abcdefghij", k=TOKENS_PER_TEXT - 2)) for _ in range(TEXTS)]
        return {"model": "embedder", "texts": texts}

    def ask(self, oracle, **fields):
        return self._result(*oracle.embed(**self._request, **fields))

    def read(self, lines):
        (line,) = lines
        done = ParseDict(line["done"], pb.EmbedDone())
        embeddings = [ParseDict(each, pb.Embedding()) for each in line["embeddings"]]
        return done.model_version, self._result(embeddings, done)

    def has_begun(self, usage):
        return usage.prompt_token_count > 0

    def steps_left(self, usage):
        return (TEXTS - usage.prompt_token_count / TOKENS_PER_TEXT) / TEXTS_PER_STEP

    def _result(self, embeddings, done):
        return done.fingerprint, done.stop_reason, done.usage.prompt_token_count, embeddings
