"""What decoders ask of a GPU, on the stand-in. It computes nothing: tests/runtime checks the numbers."""

import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from lastword.core.errors import ModelError
from lastword.core.events import Token
from lastword.core.requests import Request, Sampling
from lastword.engine.cache.layout import total_bytes
from lastword.engine.generate.decoder import Chunk
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from lastword.runtime.backends.cuda import decoder as cuda_decoder
from lastword.runtime.backends.cuda.device import Gpu
from lastword.runtime.captures import using_gpu
from lastword.runtime.memory import return_freed_memory
from tests.interop.releases import FORMATS, Release
from tests.interop.standin import device_bytes, environment, standin_process, tracing
from tests.interop.tools import run
from tests.support.decoders import TOKENS, build, in_blocks, load, logits_after, run_to_end
from tests.support.emulated_gpu import DEEP_GEMMA
from tests.support.families import TINY
from tests.support.invented import build_invented
from tests.support.pictures import message, png, pull_seeing
from tests.support.server import Server
from tests.support.smollm import ROOT, SMOLLM

MIB = 1 << 20
STREAMS, ANSWER = 8, 64
CASES = TINY | {"gemma4 with 35 layers": DEEP_GEMMA}
MODELS = [("llama", "fp16"), *((family, "int8") for family in CASES)]
MODELS += [
    (family, precision)
    for family in ("gemma4 with experts", "qwen3_5_moe")
    for precision in ("int4", "bf16", "fp32")
]


@pytest.fixture(scope="module")
def on_standin():
    with standin_process() as call:
        yield call


def on_gpu(folder, **options):
    return load(folder, None, device="cuda", **options)


def step_of(decoder, rows, depth=20):
    tables = in_blocks(decoder, [0, 1] * decoder.cache.blocks_for(depth))
    with tracing() as trace:
        decoder.run([Chunk(row, depth, [1], tables, 1) for row in range(rows)])
    return trace


def captured_in(trace):
    [begin] = trace.of("graph begin")
    return trace.events[trace.events.index(begin) + 1 : trace.events.index("graph end")]


def dequantising(events):
    return [event for event in events if "Dequantize" in event]


@contextmanager
def with_logits_that_differ():
    """Since no kernel runs, a row's top few would all tie, and could decide no draw."""
    device_rows, ranks = cuda_decoder.device_rows, np.arange(128)

    def with_ranks(logits, ids, top, log_totals):
        return device_rows(
            logits, ids * 0 + 1000 + ranks, (top * 0 - ranks / 16).astype(np.float32), log_totals
        )

    with mock.patch.object(cuda_decoder, "device_rows", with_ranks):
        yield


def serve_streams(folder):
    """Gives the traces of a first round, which captures, and of a second, and the memory that they took."""
    return_freed_memory()
    before, loaded = device_bytes(), on_gpu(folder, megabytes=4000, context=8192)
    engine, traces = Engine(loaded.decoder, lambda token_id: b"x", Limits(8192, STREAMS)), []
    for first in (10, 500):
        prompts = (tuple(range(first + 20 * at, first + 20 * at + 20)) for at in range(STREAMS))
        requests = [
            Request(prompt=each, max_tokens=ANSWER, sampling=Sampling(1, top_k=40)) for each in prompts
        ]
        with with_logits_that_differ(), tracing() as trace:
            events = run_to_end(engine, *requests)
        assert sum(isinstance(event, Token) for event in events) == STREAMS * ANSWER
        traces.append(trace)
    used, weights = device_bytes() - before, loaded.weight_bytes
    del loaded, engine
    return_freed_memory()
    return traces, used / (weights + 4000 * MIB), device_bytes() - before


def assert_meets_the_targets(traces, memory_share, bytes_left):
    """For each token, with the prompts' share."""
    first, second = traces
    launches, fetched = (count / (STREAMS * ANSWER) for count in (len(second.launches), second.bytes_to_host))
    print(f"a token: {launches:.2f} launches, {fetched:.0f} bytes to the host; memory: {memory_share:.2f}")
    assert launches <= 5
    assert not dequantising(first.events + second.events)
    assert fetched <= 4096
    assert not second.of("allocate")
    assert 0.9 < memory_share < 1.1
    assert bytes_left == 0


def test_eight_streams_meet_the_targets(on_standin, smollm_int8):
    assert_meets_the_targets(*on_standin(serve_streams, smollm_int8))


def test_so_does_what_the_first_release_built(on_standin, tmp_path):
    run("git", "archive", "--output", tmp_path / "release.tar", FORMATS[1], "server", cwd=ROOT)
    run("tar", "-xf", "release.tar", cwd=tmp_path)  # to pull needs no operators
    run(*Release(tmp_path).lastword, "pull", SMOLLM, "--model-repository", tmp_path / "models")
    [graph] = tmp_path.glob("models/*/1/model.onnx")
    assert b"Rotate" not in graph.read_bytes()
    assert_meets_the_targets(*on_standin(serve_streams, graph.parent))


def trace_two_steps(folder):
    loaded = on_gpu(folder, hidden_states=True, context=128)
    logits_after(loaded.decoder, TOKENS, [20])
    loaded.encoder.run([TOKENS, TOKENS[:5]])
    return step_of(loaded.decoder, 20), step_of(loaded.decoder, 23)


@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_every_family_steps_in_one_launch(on_standin, tmp_path, family, precision):
    """A session captures only if ONNX Runtime has placed no node on the CPU."""
    first, second = on_standin(trace_two_steps, build_invented(tmp_path, CASES[family], precision))
    assert second.launches == ["graph launch"]
    events = captured_in(first)
    assert not dequantising(events)
    # A replay would repeat a copy from the host with stale memory, and one of a pool would take long.
    assert not [event for event in events if re.match("allocate|sync|copy.*(H2D|D2H|D2D .....)|.*BAD", event)]


def trace_older_gpu(folder):
    decoder = on_gpu(folder).decoder
    return step_of(decoder, 2), step_of(decoder, 2)


def test_a_gpu_with_no_bfloat16_keeps_float32_activations(tmp_path):
    with standin_process(capability=75) as call:
        first, second = call(trace_older_gpu, build(tmp_path, head_dim=64))
    assert not [event for event in first.events if "bfloat16" in event.lower()]
    assert second.launches == ["graph launch"]


def trace_depths(folder):
    decoder = on_gpu(folder, context=16384).decoder
    return [step_of(decoder, 1, depth) for depth in (8000, 4100, 8200)]


def test_a_deep_step_splits_its_keys_and_serves_a_range_of_depths(on_standin, tmp_path):
    folder = build(tmp_path, head_dim=64, max_position_embeddings=16384)
    first, second, third = on_standin(trace_depths, folder)
    assert [event for event in captured_in(first) if "splitkv_combine" in event]
    assert (len(second.of("graph begin")), len(third.of("graph begin"))) == (0, 1)


def trace_beside_another_thread(folder):
    decoder, has_begun, may_end = on_gpu(folder).decoder, threading.Event(), threading.Event()

    def as_a_load():
        with using_gpu():
            has_begun.set()
            may_end.wait()

    with ThreadPoolExecutor(1) as other:
        other.submit(as_a_load)
        has_begun.wait()
        beside = step_of(decoder, 1)
        may_end.set()
        return beside, *(other.submit(step_of, decoder, 1).result() for _ in range(2))


def test_a_step_is_captured_only_once_no_other_thread_uses_a_gpu(on_standin, tmp_path):
    beside, alone, again = on_standin(trace_beside_another_thread, build(tmp_path))
    assert beside.launches
    assert not beside.of("graph")
    assert captured_in(alone)
    assert again.launches == ["graph launch"]


def test_float32_is_not_tf32(on_standin, tmp_path):
    first, _ = on_standin(trace_older_gpu, build(tmp_path, "fp32"))
    matmuls = first.of("launch cublas")
    assert matmuls
    assert {re.search(r"mode=(\d+)", event)[1] for event in matmuls} == {"0"}


def test_a_model_with_a_tower_serves_text_and_refuses_images(tmp_path):
    pull_seeing(tmp_path / "source", tmp_path / "models/qwen", "qwen")
    flags = "--model-repository", tmp_path / "models", "--device", "cuda", "--self-check", "off"
    with Server(*flags, env=environment()) as server:
        assert (
            server.generate(messages=[message("Hello")], max_tokens=3, ignore_eos=True).reason == "MAX_TOKENS"
        )
        refusal = server.refusal(messages=[message(png("red"))])
        assert (refusal.reason, server.models()["qwen"].sees_images) == ("UNSUPPORTED_BY_MODEL", False)
        assert "qwen takes no images, which need the CPU" in server.log


def cache_with_room(folder, room, megabytes):
    """The cache's MiB and the log, on a GPU with so many MiB free."""
    return_freed_memory()
    with (
        mock.patch.object(Gpu, "free_bytes", return_value=room * MIB),
        mock.patch.object(logging.Logger, "warning") as warn,
    ):
        loaded = on_gpu(folder, megabytes=megabytes, context=8192)
    sizes = loaded.signature.block_bytes(loaded.decoder.cache.block_tokens)
    return total_bytes(loaded.decoder.cache.block_counts, sizes) // MIB, warn.called


def test_the_cache_is_sized_from_free_memory(on_standin, tmp_path):
    folder = build(
        tmp_path, head_dim=256, num_hidden_layers=8, max_position_embeddings=8192
    )  # 16 KiB a token
    assert on_standin(cache_with_room, folder, 6000, None) == (3000, False)
    assert on_standin(cache_with_room, folder, 60000, None) == (4096, False)
    assert on_standin(cache_with_room, folder, 6000, 32000) == (2488, True)
    with pytest.raises(ModelError, match="its cache needs 128 MiB, and the GPU has 100 MiB left"):
        on_standin(cache_with_room, folder, 100, None)
    with pytest.raises(ModelError, match="its weights take"):
        on_standin(cache_with_room, folder, 0, None)
