"""An encoder's long text takes many steps. Here it pauses wherever it can, so that no clock counts."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.core.endings import StopReason
from lastword.core.events import Embedded, Ended
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.engine import EmbeddingEngine
from lastword.engine.embed.scheduler import EmbeddingLimits
from lastword.runtime.encoder import GraphEncoder
from tests.support.encoder_families import CASES, VOCABULARY
from tests.support.encoder_tensors import SHAPES, write_encoder
from tests.support.encoders import drain
from tests.support.server import wait_for


class Unchanged:
    def result(self, states, text, request):
        return states


@pytest.fixture
def load(tmp_path, kernels, monkeypatch):
    monkeypatch.setattr("lastword.runtime.encoder._CHUNK_CPU_SECONDS", 0)

    def load(family="modernbert", head="states", precision="fp16", threads=2):
        folder = pull(
            str(write_encoder(tmp_path / "source", family, head)), tmp_path / "model", precision=precision
        )
        encoder = GraphEncoder(folder / "model.onnx", threads=threads, kernels=kernels)
        return EmbeddingEngine(encoder, Unchanged(), EmbeddingLimits(128)), encoder

    return load


def ids(count):
    return np.random.default_rng(count).integers(2, VOCABULARY, size=count).tolist()


def ask(engine, *texts, key=None):
    engine.add(request := EmbeddingRequest(texts), key)
    return request


def step(engine):
    return engine.run(engine.plan()[0])


def count_steps(engine):
    count = 0
    while not engine.is_idle:
        step(engine)
        count += 1
    return count


def results(events):
    return [result for event in events if isinstance(event, Embedded) for result in event.results]


def paused_runs():
    return sum(thread.name == "long text" for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("family", "head", "precision"),
    [
        *((family, "states", "fp16") for family in SHAPES),
        *((family, head, "int8") for family, head in CASES if family in ("bert", "modernbert")),
    ],
)
def test_another_keys_word_passes_a_long_text_and_both_keep_their_bits(load, family, head, precision):
    engine, encoder = load(family, head, precision)
    halves = [0] * 100 + [1] * 200 if family == "bert" else None
    ask(engine, Text(ids(300), halves), key="long")
    for _ in range(5):
        assert not step(engine)
        ask(engine, Text(ids(3)), key="short")
        np.testing.assert_array_equal(results(step(engine)), encoder.run([ids(3)]))
    np.testing.assert_array_equal(results(drain(engine)), encoder.run_pairs([ids(300)], [halves or ()]))
    assert paused_runs() == 0


def test_a_very_long_text_pauses_inside_its_operators(load):
    """One attention of a large model would hold the others up for seconds."""
    engine, encoder = load(threads=1)
    ask(engine, Text(ids(300)))
    between_operators = count_steps(engine)
    *pauses, states = encoder.run_with_pauses(ids(5000), ())
    assert len(pauses) >= between_operators + 2 * 4  # its 4 attentions have 626 tasks each
    np.testing.assert_array_equal([states], encoder.run([ids(5000)]))


def test_a_short_text_takes_one_step(load):
    engine, _ = load()
    ask(engine, Text(ids(256)))
    assert count_steps(engine) == 1


@pytest.fixture
def stock(load, monkeypatch):
    """On stock operators. A long text's run waits at its start until it is let go, or told to stop."""
    engine, encoder = load(precision="fp32")
    may_run, finished, run_pairs = threading.Event(), [], encoder.run_pairs

    def waiting(texts, type_ids, options=None):
        if options:
            wait_for(lambda: may_run.is_set() or options.terminate)
        finished.append(states := run_pairs(texts, type_ids, options))
        return states

    monkeypatch.setattr(encoder, "run_pairs", waiting)
    return engine, encoder, may_run, finished


def test_on_stock_operators_too_another_keys_word_passes_a_long_text(stock):
    engine, encoder, may_run, _ = stock
    ask(engine, Text(ids(300)), key="long")
    assert not step(engine)
    ask(engine, Text(ids(3)), key="short")
    np.testing.assert_array_equal(results(step(engine)), encoder.run([ids(3)]))
    may_run.set()
    np.testing.assert_array_equal(results(drain(engine)), encoder.run([ids(300)]))


def test_on_stock_operators_too_leaving_stops_the_run(stock):
    engine, _, _, finished = stock
    request = ask(engine, Text(ids(300)))
    step(engine)
    assert paused_runs() == 1
    engine.cancel(request)
    assert (paused_runs(), finished) == (0, [])


def test_runs_that_overlap_on_stock_operators_keep_their_bits(load):
    _, encoder = load(precision="fp32")
    long, short = encoder.run([ids(2000)]), encoder.run([ids(100)])
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(lambda: list(encoder.run_with_pauses(ids(2000), ()))[-1:])
        while not reading.done():
            np.testing.assert_array_equal(encoder.run([ids(100)]), short)
    np.testing.assert_array_equal(reading.result(), long)


def test_leaving_stops_the_run_at_any_pause(load, monkeypatch):
    engine, encoder = load("bert", "text")
    *pauses, expected = encoder.run_with_pauses(ids(300), ())
    finished, run_pairs = [], encoder.run_pairs
    monkeypatch.setattr(encoder, "run_pairs", lambda *pairs: finished.append(run_pairs(*pairs)))
    for count in range(1, len(pauses) + 1):
        request = ask(engine, Text(ids(300)))
        for _ in range(count):
            step(engine)
        assert paused_runs() == 1
        engine.cancel(request)
        assert (paused_runs(), finished) == (0, [])
    np.testing.assert_array_equal(run_pairs([ids(300)], [()]), [expected])


def test_paused_texts_come_to_less_than_two_of_the_longest(load):
    engine, _ = load()
    for key, length in enumerate([600, 600, 599, 301, 300, 300]):
        ask(engine, Text(ids(length)), key=key)
        step(engine)
    most = 0
    while not engine.is_idle:
        most = max(most, paused_runs())
        step(engine)
    assert most == 2


def test_a_run_that_fails_ends_only_its_request(load):
    engine, _ = load()
    bad, good = ask(engine, Text([*ids(600), VOCABULARY])), ask(engine, Text(ids(300)))
    endings = {event.request: event.ending for event in drain(engine) if isinstance(event, Ended)}
    assert (endings[bad].reason, endings[good].reason) == (StopReason.ERROR, StopReason.COMPLETE)
    assert endings[bad].error.startswith("the model failed: [ONNXRuntimeError]")


def test_an_engine_that_is_dropped_in_a_pause_frees_its_model(load):
    engine, encoder = load()
    ask(engine, Text(ids(300)))
    step(engine)
    alive = weakref.ref(encoder)
    gc.disable()
    try:
        del engine, encoder
        assert (alive(), paused_runs()) == (None, 0)
    finally:
        gc.enable()
