"""SmolLM3-3B, which has layers without RoPE, thinks and calls tools. It runs at int8."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.decoders import mean_kl
from tests.trained import kept
from tests.trained.chats import ERRANDS, assert_runs_a_tool_loop, serve, through_openai
from tests.trained.texts import ids_of_texts, our_logits

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
QUESTION = [
    {"role": "system", "content": "Be brief."},  # in place of the template's own 200 tokens
    {"role": "user", "content": "What is 17 + 25?"},
]


def test_its_logits_are_near_those_of_transformers(kernels):
    texts = ids_of_texts(kept.checkpoint(SMOLLM3), 256)
    exact = np.load(kept.from_transformers(SMOLLM3, texts=texts) / "logits.npz")
    ours = our_logits(SMOLLM3, "int8", texts, kernels)
    divergences = {text: mean_kl(exact[text], ours[text]) for text in texts}
    print("\nKL of int8:", ", ".join(f"{text} {kl:.6f}" for text, kl in divergences.items()))
    assert max(divergences.values()) <= 0.003


@pytest.fixture(scope="module")
def server():
    with serve(SMOLLM3, "int8") as server:
        yield server


@pytest.mark.parametrize(
    ("settings", "thinks"),
    [
        ({}, True),
        ({"reasoning_effort": "none"}, False),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, False),
    ],
)
def test_it_thinks_unless_told_not_to_and_a_stream_says_the_same(server, settings, thinks):
    def ask(stream):
        [reply] = through_openai(
            server, messages=QUESTION, stream=stream, max_completion_tokens=512, **settings
        )
        return reply["end"], reply.get("reasoning_content") or "", reply["content"]

    with ThreadPoolExecutor() as pool:  # two cost little more than one
        whole, streamed = pool.map(ask, (False, True))
    end, thought, content = whole
    assert streamed == whole
    assert (end, bool(thought), "42" in content) == ("stop", thinks, True)
    assert "think>" not in thought + content


@pytest.mark.parametrize("errand", ERRANDS)
def test_it_runs_a_tool_loop_and_the_second_turn_is_cached(server, errand):
    assert_runs_a_tool_loop(server, *errand, reasoning_effort="none")
