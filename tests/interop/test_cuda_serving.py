"""A server on the stand-in for CUDA, which computes nothing, and can lose its context."""

import gc
import logging
import re
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import pytest

from lastword.core.errors import ModelError
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.config import Config
from lastword.runtime import self_check
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.self_check import load_checked
from lastword.text.tokenizer import Tokenizer
from tests.interop.standin import device_bytes, environment, standin_process
from tests.support import encoders, flawed
from tests.support.decoders import build, load
from tests.support.emulated_gpu import emulated_decoder
from tests.support.server import Server, finish, wait_for

ENDLESS = {"prompt": "the cat", "max_tokens": 30_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """One decoder for the GPU, the same for the CPU, and an encoder."""
    scratch, root = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("repository")
    folder = build(scratch, "fp16", head_dim=64, max_position_embeddings=32_768)
    for name in ("on-gpu", "on-cpu"):
        shutil.copytree(folder, root / name / "1")
    (root / "on-cpu/config.pbtxt").write_text("instance_group { kind: KIND_CPU }")
    encoders.build(encoders.write_bert(scratch / "bert"), root / "encoder/1", "fp16")
    return root


def serving(repository, *flags, **settings):
    flags = "--model-repository", repository, "--device", "cuda", "--threads", 1, *flags
    return Server(*flags, env=environment(**settings))


def seconds_until_dead(server):
    began = time.monotonic()
    wait_for(lambda: server.probe("/livez")[0] == 503)
    return time.monotonic() - began


def test_by_default_no_model_is_served_from_a_gpu_that_computes_nothing(repository):
    with serving(repository) as server:
        for name in ("on-gpu", "encoder"):
            refusal = server.refusal(model=name, prompt="a")
            assert refusal.reason == "MODEL_FAILED"
            assert re.search(
                f"{name}.* failed the self-check against the CPU: the .* trials failed", server.log
            )
        assert server.generate(model="on-cpu", prompt="a", max_tokens=2).ids
        assert (server.probe("/livez")[0], server.probe("/readyz")[0]) == (200, 503)


def test_a_lost_context_ends_every_stream_and_fails_liveness(repository, tmp_path):
    with serving(repository, "--self-check", "off", fault_file=tmp_path / "lost") as server:
        calls = [server.call(model="on-gpu", **ENDLESS) for _ in range(8)]
        firsts = [[next(call), next(call)] for call in calls]
        assert server.probe("/livez")[0] == 200
        (tmp_path / "lost").touch()
        assert seconds_until_dead(server) < 2
        for call, first in zip(calls, firsts, strict=True):
            answer = finish(call, *first)
            assert (answer.reason, bool(answer.ids)) == ("ERROR", True)
        server.wait_for_log("on-gpu:1 cannot serve: .*GPU 0 was lost to CUDA error 700")
        assert server.refusal(model="on-gpu", prompt="a").reason == "MODEL_FAILED"
        assert server.status("liveness") == "NOT_SERVING"
        assert server.generate(model="on-cpu", prompt="a", max_tokens=2).ids


def test_a_context_that_is_lost_while_idle_fails_liveness(repository, tmp_path):
    with serving(repository, "--self-check", "off", fault_file=tmp_path / "lost") as server:
        (tmp_path / "lost").touch()
        assert seconds_until_dead(server) < 2
        server.wait_for_log("encoder:1 cannot serve: .*GPU 0 was lost")


def test_auto_leaves_a_gpu_that_the_wheel_has_no_code_for(repository):
    with Server("--model-repository", repository, env=environment(capability=100)) as server:
        server.wait_for_log("running on cpu .* since GPU 0 has compute capability 10.0")
        assert server.generate(model="on-gpu", prompt="a", max_tokens=2).ids


def load_with_any_verdict(folder, *, passes):
    """Gives the device's bytes before, while it is loaded, and once it is dropped or refused."""
    before, loaded = device_bytes(), None
    as_large = mock.patch.multiple(self_check, WHOLE_BYTES=0, judge=lambda trials: (passes, ""))
    with as_large, suppress(ModelError):
        loaded = load_version(folder, Config(kv_cache_megabytes=64), Hardware("cuda", 1, None))
    during = device_bytes()
    del loaded
    gc.collect()
    return before, during, device_bytes()


def test_the_self_check_leaves_nothing_of_its_own_on_the_gpu(repository):
    with standin_process() as call:
        before, during, after = call(load_with_any_verdict, repository / "on-gpu/1", passes=True)
        assert (before, after) == (0, 0)
        assert 64 << 20 <= during < 128 << 20  # and not the first layers' cache too
        assert call(load_with_any_verdict, repository / "on-gpu/1", passes=False)[2] == 0


def test_cudas_own_decoder_passes_on_a_real_model_and_fails_with_a_block_misplaced(
    smollm_int8, kernels, caplog
):
    """Its graph, feeds and rows, with bfloat16 emulated on the CPU."""
    caplog.set_level(logging.INFO, "lastword")
    path, tokenizer = smollm_int8 / "model.onnx", Tokenizer(smollm_int8 / "tokenizer.json")
    reference, emulated = load(smollm_int8, kernels), emulated_decoder(smollm_int8, kernels, blocks=48)

    def check(decoder):
        on_gpu = replace(reference, decoder=decoder)
        load_checked(path, CacheBudget(1024), tokenizer, lambda *_, read: on_gpu, lambda *_, read: reference)

    check(emulated)
    assert "the model passed the self-check against the CPU" in caplog.text
    with pytest.raises(ModelError, match="the logits of text 1 in the steps of one answer differ by"):
        check(flawed.Flawed(reference.decoder, **flawed.wrong_first_block()))
