"""Talks to a client's scenario driver: a process that reads one scenario from each line of JSON.

A scenario has `addresses` and one of `generate`, `collect`, `embed`, `classify` and `rerank`, a request in
protobuf JSON. It may have:

- `api_key`, `tls` (the paths `ca`, `cert` and `key`), `max_resumes`, `timeout_seconds`, `metadata` (a map);
- `intercept`, for an interceptor that adds the header `x-intercepted: yes`;
- `repeat`, how many calls to make on one client, and `callers`, how many do so at once;
- `leave_after`, how many responses to read of each call;
- `keep_client`, so that the next scenario goes on with this client.

The driver prints a line of JSON for each GenerateResponse, for a collected Reply, for Embed's `embeddings`
with its `done`, for a unary call's reply, for an `error` (`code`, `message`, `reason`, `text`, `token_ids`),
or for the message of a `misuse`. Its last line is {"end": true}. On SIGQUIT it prints its stacks.
"""

import json
import queue
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, field

from google.protobuf.json_format import MessageToDict, ParseDict

from lastword.v1 import inference_pb2 as pb
from tests.support.server import PATIENCE, Answer

_REQUESTS = {
    "generate": pb.GenerateRequest,
    "collect": pb.GenerateRequest,
    "embed": pb.EmbedRequest,
    "classify": pb.ClassifyRequest,
    "rerank": pb.RerankRequest,
}


@dataclass
class Failure:
    code: str
    reason: str
    text: str
    token_ids: list
    message: str = field(default="", compare=False)


@dataclass
class Reply:
    done: pb.Done
    prose: str
    reasoning: str
    tool_calls: list
    message: pb.Message
    prompt_logprobs: list


class Driver:
    def __init__(self, command):
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )
        self._lines = queue.Queue()
        self._is_in_scenario = False
        threading.Thread(target=self._read_output, daemon=True).start()

    def close(self):
        self._process.kill()
        self._process.wait()

    @property
    def is_ready(self):
        return not self._is_in_scenario and self._process.poll() is None

    def start(self, *addresses, **scenario):
        """Gives the scenario's lines as they come."""
        for kind in _REQUESTS.keys() & scenario.keys():
            scenario[kind] = MessageToDict(_REQUESTS[kind](**scenario[kind]))
        self._is_in_scenario = True
        print(
            json.dumps({"addresses": addresses} | scenario, default=str), file=self._process.stdin, flush=True
        )
        return self._scenario_lines()

    def run(self, *addresses, **scenario):
        return list(self.start(*addresses, **scenario))

    def _read_output(self):
        for line in self._process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def _next_line(self):
        try:
            return self._lines.get(timeout=PATIENCE)
        except queue.Empty:
            self._process.send_signal(signal.SIGQUIT)
            time.sleep(3)
            stacks = "".join(filter(None, self._lines.queue))
            raise AssertionError(f"the driver hangs. Its stacks are here or on stderr:\n{stacks}") from None

    def _scenario_lines(self):
        while line := self._next_line():
            if "end" in (content := json.loads(line)):
                self._is_in_scenario = False
                return
            yield content
        raise AssertionError("the driver has exited")


def answer_in(lines, ids=(), text=""):
    """Holds what the caller saw to the server's own promise. A resume began with `ids` and `text`."""
    assert [kind for line in lines for kind in line] == ["started", *["delta"] * (len(lines) - 2), "done"], (
        lines
    )
    first, *middle, last = _responses(lines)
    answer = Answer(first.started, [response.delta for response in middle], last.done)
    more_text, more_ids = _joined(lines)
    assert (text + more_text, [*ids, *more_ids]) == (answer.text, answer.ids)
    return answer


def reply_in(lines):
    [line] = lines
    assert "done" in line, line
    calls = [ParseDict(call, pb.ToolCall()) for call in line["tool_calls"]]
    done, message = ParseDict(line["done"], pb.Done()), ParseDict(line["message"], pb.Message())
    scores = [ParseDict(score, pb.TokenLogprob()) for score in line["prompt_logprobs"]]
    return Reply(done, line["prose"], line["reasoning"], calls, message, scores)


def failure_in(lines):
    """The error that ends the lines. It must carry exactly what the caller saw before it."""
    *seen, last = lines
    assert "error" in last, lines
    assert [kind for line in seen for kind in line] == ["started", *["delta"] * len(seen)][: len(seen)], lines
    failure = Failure(**last["error"])
    assert (failure.text, failure.token_ids) == _joined(seen)
    return failure


def _responses(lines):
    return [ParseDict(line, pb.GenerateResponse()) for line in lines]


def _joined(lines):
    deltas = [response.delta for response in _responses(lines)]
    return "".join(delta.text for delta in deltas), [each for delta in deltas for each in delta.token_ids]
