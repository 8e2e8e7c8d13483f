"""Unmodified HTTP clients against a real server."""

import json

import numpy as np
import pytest

from lastword.convert.pull import pull
from tests.interop.tools import http_clients_python, run, web_scripts
from tests.support.encoders import MINILM
from tests.support.gateway import TEMPLATE, Gateway, write_model
from tests.support.smollm import ROOT

KEY = "s3cret"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, smollm_int8):
    root = tmp_path_factory.mktemp("http")
    pull(MINILM, root / "minilm")
    (root / "smollm").symlink_to(smollm_int8.parent)
    write_model(root / "scripted", step_seconds=0.01)
    write_model(root / "thinker", template="{# <think> </think> #}" + TEMPLATE)
    with Gateway(root, "--threads", 1, "--api-key", KEY) as gateway:
        gateway.metadata = [("authorization", f"Bearer {KEY}")]
        yield gateway


@pytest.fixture(scope="module")
def scripts():
    return web_scripts()


@pytest.fixture(scope="module")
def seen(gateway, scripts):
    python = http_clients_python()
    programs = [(python, ROOT / "tests/interop/use_http_clients.py"), ("node", scripts / "ai-sdk.js")]
    by_python, by_node = (json.loads(run(*program, gateway.url, KEY)) for program in programs)
    return by_python | by_node


@pytest.mark.parametrize(
    "client",
    [
        "chat_completions",
        "responses",
        "langchain",
        "ollama_package",
        "anthropic_package",
        "ai_sdk_chat",
        "ai_sdk_responses",
    ],
)
def test_a_client_chats_streams_embeds_gets_an_object_and_calls_a_tool(gateway, seen, client):
    saw = seen[client]
    question = [{"role": "user", "content": "What is the capital of France?"}]
    expected = gateway.generate(model="smollm", messages=question, max_tokens=48, sampling={"temperature": 0})
    assert "Paris" in expected.text
    assert saw["text"] == saw["streamed"] == expected.text
    assert list(saw["object"]) == list(saw["call"][1]) == ["city"]
    assert (saw["call"][0], "17" in saw["after_call"]) == ("Weather", True), saw["after_call"]
    if client != "anthropic_package":  # whose API has no vectors
        vectors = [row.values for row in gateway.embed(texts=["A cat sits.", "Rain falls."])[0]]
        np.testing.assert_array_equal(saw["vectors"], vectors)
    assert "scripted failure" in saw["failure"]
