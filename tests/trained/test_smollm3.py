"""SmolLM3-3B, which has layers without RoPE, thinks and calls tools. It runs at int8."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lastword.kernels import BLOCK_TOKENS
from tests.interop.tools import agents_python, npm_tool, run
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


def through_an_agent(server, *arguments, **options):
    printed = run(agents_python(), kept.HERE / "use_openai_agents.py", server.url, *arguments, **options)
    print(printed)
    seen = json.loads(printed)
    return seen["turns"], seen["answer"]


def test_an_agent_sends_its_thought_back_and_so_finds_its_whole_first_turn_cached(server):
    (first, second), answer = through_an_agent(server, "low", "What is the temperature in Paris right now?")
    assert (first["calls"], "17" in answer) == ([["get_weather", '{"city": "Paris"}']], True)
    assert "think>" not in answer
    assert first["thought"] > BLOCK_TOKENS  # or the cache could lose it unnoticed
    assert second["cached"] >= first["prompt"] + first["written"] - BLOCK_TOKENS


def test_it_reads_a_file_with_the_tools_of_an_mcp_server(server, tmp_path):
    (tmp_path / "door.txt").write_text("The code is 4817.")
    files = npm_tool("@modelcontextprotocol/server-filesystem@2026.8.31", "mcp-server-filesystem")
    question = "Read the file door.txt, and tell me the code."
    (first, second), answer = through_an_agent(server, "none", question, files, tmp_path, cwd=tmp_path)
    [(name, arguments)] = first["calls"]
    assert (name.startswith("read_"), "door.txt" in arguments, "4817" in answer) == (True, True, True)
    assert second["cached"] >= first["prompt"] - BLOCK_TOKENS
