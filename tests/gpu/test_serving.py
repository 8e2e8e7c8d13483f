"""A server with models on the GPU, and a copy of each on the CPU to judge by."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.gpu.random_llama import LLAMA_8B, write_random_llama
from lastword.convert.pull import pull
from tests.support.encoders import cosines
from tests.support.gpu_encoders import build_encoder
from tests.support.server import Server

SMALL = LLAMA_8B | {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    scratch, root = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("repository")
    decoder = pull(str(write_random_llama(scratch / "llama", SMALL)), scratch / "decoder")
    for name, folder in (("decoder", decoder), ("encoder", build_encoder(scratch, "bert"))):
        for suffix, config in (("", ""), ("-on-cpu", "instance_group { kind: KIND_CPU }")):
            shutil.copytree(folder, root / f"{name}{suffix}/1")
            (root / f"{name}{suffix}/config.pbtxt").write_text(f"max_batch_size: 64\n{config}")
    with Server("--model-repository", root, "--device", device) as server:
        assert server.probe("/readyz")[0] == 200, server.log
        yield server


def assert_the_cpu_agrees(server, seed):
    """It scores the GPU's answer, whose tokens must be about as likely there, and among the top few."""
    prompt = np.random.default_rng(seed).integers(1, 100_000, 5 + seed).tolist()
    sampling = {"top_k": 40, "temperature": 1, "seed": seed}
    answer = server.generate(
        model="decoder",
        prompt_token_ids=prompt,
        max_tokens=8 + seed % 9,
        ignore_eos=True,
        sampling=sampling,
        logprobs=0,
    )
    assert answer.reason == "MAX_TOKENS"
    scored = server.generate(
        model="decoder-on-cpu", prompt_token_ids=prompt + answer.ids, max_tokens=1, prompt_logprobs=0
    )
    for ours, theirs in zip(answer.logprobs, scored.prompt_logprobs[-len(answer.ids) :], strict=True):
        assert ours.logprob == pytest.approx(theirs.logprob, abs=0.15)
        assert theirs.rank < 80


def test_64_streams_that_come_and_go_while_an_encoder_shares_the_gpu(server):
    def embed(model):
        texts = [" ".join("abcdefghij"[: count % 10 + 1] * (count // 10 + 1)) for count in range(100)]
        return np.array([each.values for each in server.embed(model=model, texts=texts)[0]])

    with ThreadPoolExecutor(64) as pool:
        answers = [pool.submit(assert_the_cpu_agrees, server, seed) for seed in range(64)]
        assert cosines(embed("encoder"), embed("encoder-on-cpu")).min() > 0.999
        for answer in answers:
            answer.result()
    assert server.probe("/livez")[0] == 200
