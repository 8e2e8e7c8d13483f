"""Chats with tiny models that have windows or recurrent layers, through a server."""

import pytest

from lastword.convert.pull import pull
from tests.support.families import TINY
from tests.support.invented import write_invented
from tests.support.resuming import outcome, resumed
from tests.support.scripted_server import write_config
from tests.support.server import Server
from tests.support.tiny import write_chat_tokenizer

MODELS = ("mistral", "gemma3", "qwen3_5", "lfm2")
CONTEXT = 12_000

# As in Qwen's, the prompt opens a thought, which no later turn shows.
TEMPLATE = """{% for message in messages %}<s>{{ message.role }} {{ message.content }}</s>{% endfor %}\
{% if add_generation_prompt %}<s>assistant <think>{% endif %}"""

SETTINGS = {"max_tokens": 40, "ignore_eos": True, "logprobs": 0, "sampling": {"seed": 7}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    sources, root = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("repository")
    for name in MODELS:
        source = write_invented(sources / name, TINY[name] | {"max_position_embeddings": CONTEXT})
        write_chat_tokenizer(source, TEMPLATE)
        pull(str(source), root / name)
    write_config(root / "mistral", kv_cache_megabytes=1)
    with Server("--model-repository", root, "--threads", 1) as running:
        yield running


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("model", MODELS)
def test_a_second_turn_computes_only_what_follows_the_first_prompt_and_has_the_bits_of_a_cold_one(
    server, model
):
    messages = [user("the cat sat on a mat. " * 20)]
    first = server.generate(model=model, messages=messages, **SETTINGS)
    messages += [{"role": "assistant", "content": "the cat."}, user("and then")]
    warm, cold = (
        server.generate(model=model, messages=messages, cache_salt=salt, **SETTINGS) for salt in ("", "new")
    )
    before_generation_prompt = first.done.usage.prompt_token_count - len("<assistant <think>")
    assert warm.done.usage.cached_token_count > before_generation_prompt - 24
    assert (cold.done.usage.cached_token_count, cold.logprobs) == (0, warm.logprobs)


@pytest.mark.parametrize("model", MODELS)
def test_an_answer_resumes(server, model):
    fields = {"model": model, "messages": [user("a cat")], **SETTINGS}
    whole = server.generate(**fields)
    assert outcome(resumed(server, fields, whole.started, whole.ids[:23], "")) == outcome(whole)


def test_windows_serve_a_prompt_that_is_far_longer_than_their_cache(server):
    listed = server.models()["mistral"]
    assert listed.cache_token_capacity < 4000 < listed.context_length == CONTEXT
    answer = server.generate(model="mistral", prompt="cat " * 10_000, **SETTINGS)
    assert (answer.reason, answer.done.usage.prompt_token_count > 10_000) == ("MAX_TOKENS", True)
