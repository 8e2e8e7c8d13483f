"""Translates a large grammar, and compiles it once, in a process of its own, before the server compiles it.

llguidance follows a chain of rules by recursion, and overflowing the stack kills the process. Nor can a
compilation be stopped: some take minutes, and each `$ref` may double the memory. Small grammars with few
`$ref`s can do none of this.

This file is also the program of that process, so it imports nothing that is slow to load.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

from lastword.system.stopping import may_stop
from lastword.text.grammar.byte_matchers import byte_matcher
from lastword.text.grammar.lark import TranslationError
from lastword.text.grammar.translation import Translation, translated

_SMALL_CHARACTERS = 4096
_SMALL_BRACKETS = 200
_SMALL_REFERENCES = 8
_SMALL_TRANSLATION = 32 << 10
_SMALL_RULES = 200
_SMALL_CPU_SECONDS = 0.05
_CPU_SECONDS = 5
_MEMORY_BYTES = 256 << 20
_STACK_BYTES = 1 << 20  # at most half of what the server's threads have
_REFUSED = 3
_START_SECONDS = 0.2
_LOOK_SECONDS = 0.02


class _Spare:
    """After the first trial, the next one's process is started ahead: that takes longer than most trials."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def take(self) -> subprocess.Popen[bytes]:
        with self._lock:
            taken, self._process = self._process, self._start()
        return taken if taken and taken.poll() is None else self._start()

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        """It waits for its input, and so ends when the server does."""
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)


_SPARE = _Spare()


def safely_translated(source: str) -> Translation:
    """What llguidance may compile in this process."""
    may_stop()
    if _is_small(source):
        with contextlib.suppress(TimeoutError):
            translation = translated(source, time.thread_time() + _SMALL_CPU_SECONDS)
            written = translation.definition
            if len(written) <= _SMALL_TRANSLATION and written.count(r"\n") <= _SMALL_RULES:
                return translation
    trial = _tried(source)
    if trial.returncode == _REFUSED:
        raise TranslationError(trial.stdout.decode())
    if trial.returncode > 0:
        raise RuntimeError(f"a grammar's trial could not run: {trial.stderr.decode(errors='replace')[-200:]}")
    if trial.returncode < 0:
        raise TranslationError(
            "it is too complex to compile: shorten its chains of references, or its choices"
        )
    return Translation(*json.loads(trial.stdout))


def _tried(source: str) -> subprocess.CompletedProcess[bytes]:
    may_stop(_START_SECONDS)
    with _SPARE.take() as process, ThreadPoolExecutor(1) as talker:
        try:
            output = talker.submit(process.communicate, source.encode())
            while wait([output], _LOOK_SECONDS).not_done:
                may_stop()
        except BaseException:
            process.kill()
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, *output.result())


def _is_small(source: str) -> bool:
    return (
        len(source) <= _SMALL_CHARACTERS
        and sum(map(source.count, "([{")) <= _SMALL_BRACKETS
        and source.count("$ref") <= _SMALL_REFERENCES
        and "%json" not in source  # a schema inside Lark may spell its keywords with escapes
    )


def _main() -> None:
    from llguidance import LLMatcher

    def compile_and_start(definition: str) -> None:
        """Ordinary faults are for the server to report. Only validation gets past control tokens."""
        matcher = byte_matcher(definition)
        if matcher.is_error():
            LLMatcher.validate_grammar(definition)
        matcher.compute_bitmask()
        os._exit(0)  # the server is waiting, and freeing all this is slow

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
    if sys.platform == "linux":  # elsewhere the limit is refused or ignored
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        translation = translated(sys.stdin.read())
    except (TranslationError, MemoryError) as error:
        sys.stdout.buffer.write((str(error) or "it is too complex to compile").encode())
        sys.exit(_REFUSED)
    print(json.dumps(translation), flush=True)
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=compile_and_start, args=[translation.definition]).start()


if __name__ == "__main__":
    _main()
