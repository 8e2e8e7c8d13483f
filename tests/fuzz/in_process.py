"""A whole server on loopback, in a thread of the fuzzer's process, where its coverage can be seen."""

import asyncio
import atexit
import functools
import logging
import re
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from lastword.convert.pull import pull
from tests.support import scripted_server
from tests.support.chats import QWEN, hermes, write_chat_model
from tests.support.encoders import write_bert
from tests.support.server import wait_for

_ANSWER = f"<repo_name><think>\nHm.\n</think>\n\nSo.\n{hermes('clock', {})}<|im_end|><reponame>"


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.start, self.errors = "", []

    def emit(self, record):
        if record.levelno >= logging.ERROR:
            self.errors.append(self.format(record))
        if "start-up is over" not in self.start:
            self.start += f"{record.getMessage()}\n"

    def address(self, front):
        return re.search(rf"for {front} on (http://)?([\d.:]+)", self.start)[2]


@functools.cache
def server_log():
    """Starts the server. `model` is scripted, and thinks and calls a tool in any chat."""
    root = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, root)
    write_chat_model(
        root / "models/model", QWEN + _ANSWER, ["<tool_call>", "</tool_call>", "<think>", "</think>"]
    )
    scripted_server.write_config(root / "models/model", context_length=300, default_max_tokens=40)
    pull(str(write_bert(root / "bert")), root / "models/embedder")
    pull(str(write_bert(root / "cross", cross=True)), root / "models/reranker")

    logging.basicConfig(handlers=[log := Log()])
    asyncio.SelectorEventLoop.add_signal_handler = lambda *_: None  # signals are libFuzzer's
    ports = [word for front in ("grpc", "http", "metrics") for word in (f"--{front}-port", "0")]
    sys.argv[1:] = [
        "serve",
        "--model-repository",
        str(root / "models"),
        "--threads",
        "1",
        "--offline",
        *ports,
    ]
    threading.Thread(target=scripted_server.main, daemon=True).start()
    wait_for(lambda: "start-up is over" in log.start)
    return log
