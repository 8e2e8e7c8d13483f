"""Models that do what a test tells them to."""

import dataclasses
import threading
import time
from contextlib import contextmanager

import numpy as np

from lastword.engine.cache.full import Full
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.signature import Signature
from lastword.runtime.step_costs import step_costs
from tests.support.smollm import HELLO, VOCABULARY

COSTS = dataclasses.replace(step_costs(Signature(VOCABULARY, (), None), weight_bytes=0), token_work=1)


class FakeDecoder:
    """Keeps token ids where a real model keeps keys and values, so a wrong block gives a wrong history."""

    def __init__(self, logits_after, blocks=256, block_tokens=16, **costs):
        self.cache = CacheLayout(block_tokens, COSTS.step_tokens, {Full(): blocks}, is_paged=True)
        self.costs = dataclasses.replace(COSTS, **costs)
        self.batches = []
        self._logits_after = logits_after
        self._slots = np.full((blocks, block_tokens), -1)

    def run(self, batch):
        self.batches = [*self.batches[-999:], batch]
        for chunk in batch:
            blocks, slots = divmod(np.arange(chunk.start, chunk.end), self.cache.block_tokens)
            self._slots[np.array(chunk.tables[Full()])[blocks], slots] = chunk.token_ids
        return [
            HostRow(self._logits_after(self._slots[chunk.tables[Full()]].ravel()[: last + 1]))
            for chunk in batch
            for last in range(chunk.end - chunk.logit_count, chunk.end)
        ]

    def forget(self, sequence):
        pass


# Control tokens of SmolLM2 that the scripted model takes as orders.
BEGIN, GO, FAIL, NAN, HANG, BREAK_ENGINE = 3, 4, 5, 6, 7, 8
_SLOPE = np.linspace(0, -1, VOCABULARY, dtype=np.float32)


def script(*token_ids, length=0):
    """A prompt that makes the scripted model emit `token_ids`, and after them `Hello` for ever."""
    prompt = [BEGIN, *token_ids, GO]
    return [HELLO] * (length - len(prompt)) + prompt


def follow_script(history):
    logits = _SLOPE.copy()
    logits[HELLO] = 30  # the runner-up, for when the scripted token is banned
    if GO in history:
        begin, go = np.argmax(history == BEGIN), np.argmax(history == GO)
        place = begin + len(history) - go
        token_id = history[place] if place < go else HELLO
        if token_id == FAIL:
            raise RuntimeError("scripted failure")
        if token_id == HANG:
            threading.Event().wait()
        if token_id == BREAK_ENGINE:
            return None  # ScriptedDecoder then fails for good
        logits[token_id] = np.nan if token_id == NAN else 60
    return logits


_HOLD_FILE = ".hold"


@contextmanager
def held(model_folder, after=0):
    """Stops a scripted model in any step that goes beyond `after` tokens of a sequence, prompt included.

    A call still gets its `started`. A load has a trial run, so with the default no load ends either.
    It gives a function that moves the stop.
    """
    model_folder.mkdir(exist_ok=True)

    def hold_after(token_count):
        (model_folder / ".new-hold").write_text(str(token_count))
        return (model_folder / ".new-hold").replace(model_folder / _HOLD_FILE)

    hold = hold_after(after)
    try:
        yield hold_after
    finally:
        hold.unlink()


class FreeDecoder(FakeDecoder):
    """Follows no script and reads no history, so that a benchmark sees only the server's own work."""

    def __init__(self):
        super().__init__(follow_script, blocks=4200)
        self._row = HostRow(follow_script(np.zeros(1)))

    def run(self, batch):
        return [self._row] * sum(chunk.logit_count for chunk in batch)


class ScriptedDecoder(FakeDecoder):
    def __init__(self, model_folder, step_seconds=0, blocks=4200):
        super().__init__(follow_script, blocks)
        self._hold = model_folder / _HOLD_FILE
        self._step_seconds = step_seconds
        self._is_broken = False

    def _is_held(self, batch):
        try:
            after = int(self._hold.read_text())
        except FileNotFoundError:
            return False
        return any(chunk.end > after for chunk in batch)

    def run(self, batch):
        while self._is_held(batch):
            time.sleep(0.01)
        time.sleep(self._step_seconds)
        rows = super().run(batch)
        self._is_broken |= any(row.whole() is None for row in rows)
        return rows

    def forget(self, sequence):
        if self._is_broken:
            raise RuntimeError("scripted breakdown")
