"""llama.cpp's routes."""

import json

import pytest

from tests.support.gateway import EOS, TEMPLATE, Gateway, raw, scripted_body, tell, text_in, write_model
from tests.support.scripted import BEGIN, GO
from tests.support.server import wait_for
from tests.support.smollm import APPLE, HELLO, WORLD


@pytest.fixture
def complete(gateway):
    return lambda prompt, **fields: gateway.ok("/completion", {"model": "model", "prompt": prompt, **fields})


def test_a_prompt_may_mix_text_and_ids_and_a_list_gives_a_list(complete):
    result = complete([BEGIN, "Hello", WORLD, APPLE, GO], stop=[" apple"], return_tokens=True, n_probs=2)
    assert (result["content"], result["tokens"]) == ("Hello world", [HELLO, WORLD, APPLE])
    assert (result["stop_type"], result["stopping_word"]) == ("word", " apple")
    assert (result["tokens_evaluated"], result["tokens_predicted"]) == (5, 3)
    assert [other["id"] for other in result["completion_probabilities"][1]["top_logprobs"]] == [WORLD, HELLO]

    results = complete([raw(f"One{EOS}"), [BEGIN, "Two", 2, GO]])
    assert [(result["index"], result["content"]) for result in results] == [(0, "One"), (1, "Two")]


def test_timings_count_the_cache_apart_and_agree_with_their_speeds(complete):
    timings = [complete([APPLE] * 42, n_predict=5)["timings"] for _ in range(2)][-1]
    assert (timings["cache_n"], timings["prompt_n"], timings["predicted_n"]) == (32, 10, 5)
    assert timings["prompt_per_second"] == pytest.approx(10_000 / timings["prompt_ms"])
    assert timings["predicted_per_token_ms"] == pytest.approx(timings["predicted_ms"] / 4)


@pytest.mark.parametrize("bias", [[[WORLD, False]], [[" world", -100]], {" world": False}])
def test_a_bias_may_name_a_text_or_ban(complete, bias):
    assert complete(raw(" world"), n_predict=1, logit_bias=bias)["content"] == "Hello"


def test_a_grammar_holds_the_answer(complete):
    result = complete("Well?", grammar='root ::= "yes" | "no"')
    assert (result["content"] in ("yes", "no"), result["stop_type"]) == (True, "eos")


def test_what_a_horde_bridge_reads_and_sends(gateway, complete):
    props = gateway.ok("/props?model=small")
    settings = props["default_generation_settings"]
    assert (settings["model"], settings["n_ctx"], props["chat_template"]) == ("small", 40, TEMPLATE)
    sent = {"stop": [], "n_keep": 944, "tfs_z": 1.0, "top_k": -1, "repeat_last_n": 1024, "typical_p": 0.0}
    result = complete(raw(f"Hello{EOS}"), grammar="", seed=2**32 - 1, **sent)
    settings = result["generation_settings"]
    assert (result["content"], settings["top_k"], settings["typical_p"]) == ("Hello", 0, 1)
    assert settings["seed"] != 2**32 - 1


def test_blank_boxes_and_a_huge_length_change_nothing(complete):
    result = complete(raw(f"Hello{EOS}"), json_schema={}, grammar="", stop=["", "x"], n_predict=131_072)
    settings = result["generation_settings"]
    assert (result["content"], settings["stop"], settings["n_predict"]) == ("Hello", ["x"], 65_536)


def test_response_fields_are_picked_under_their_paths(complete):
    result = complete(raw(f"Hello{EOS}"), response_fields=["content", "timings/predicted_n", "no/such"])
    assert result.pop("lastword")["stop_reason"] == "EOS"
    assert result == {"content": "Hello", "timings/predicted_n": 1}


def test_chats_and_models_need_no_v1(gateway):
    body = scripted_body("/v1/chat/completions", f"Hello{EOS}")
    assert text_in(gateway.ok("/chat/completions", body)) == "Hello"
    assert gateway.ok("/models") == gateway.ok("/v1/models")


def test_its_other_paths_answer_as_openais_do(gateway):
    assert text_in(gateway.ok("/responses", scripted_body("/v1/responses", f"Hello{EOS}"))) == "Hello"
    body = {"query": "a", "documents": ["b", "c d"]}
    assert (
        gateway.ok("/reranking", body) == gateway.ok("/v1/reranking", body) == gateway.ok("/v1/rerank", body)
    )


def test_a_prompt_may_be_an_object_and_have_many_alternatives(gateway, complete):
    result = complete({"prompt_string": raw(f"Hello{EOS}"), "multimodal_data": []}, n_probs=40)
    assert (result["content"], len(result["completion_probabilities"][0]["top_logprobs"])) == ("Hello", 40)
    assert [each["content"] for each in complete([{"prompt_string": raw(f"a{EOS}")}, raw(EOS)])] == ["a", ""]
    image = {"prompt_string": "a<__media__>", "multimodal_data": ["AAAA"]}
    assert gateway.fetch("/completion", {"prompt": image, "model": "model"}).complaint.startswith(
        "prompt.multimodal_data[0] is an image, but model cannot see"
    )


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
def test_openais_routes_have_timings(gateway, route):
    body = scripted_body(route, f"Hello world{EOS}")
    with_usage = body | {"stream_options": {"include_usage": True}}
    lasts = [gateway.ok(route, body), *(gateway.events(route, each)[-2] for each in (body, with_usage))]
    assert [last["timings"]["predicted_n"] for last in lasts] == [2] * 3


@pytest.mark.parametrize("route", ["/completion", "/v1/chat/completions", "/v1/completions"])
@pytest.mark.parametrize("text", ["", "Hello world"])
def test_progress_is_told_when_the_prompt_is_begun_and_when_it_is_read(gateway, route, text):
    body = scripted_body(route, f"{text}{EOS}{' apple' * 20}", stream=True)
    assert "prompt_progress" not in json.dumps(gateway.events(route, body))
    told = gateway.events(route, body | {"return_progress": True})
    begun, read = [event["prompt_progress"] for event in told if "prompt_progress" in event]
    assert begun["processed"] == begun["cache"] == 16 < read["processed"] == read["total"]
    assert tell(route, told).text == text


def test_apply_template_gives_the_prompt_that_a_chat_runs(gateway):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    start = "<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"

    def applied(*more, **fields):
        body = {"model": "smollm", "messages": [*messages, *more], **fields}
        return gateway.ok("/apply-template", body)["prompt"].removeprefix(start)

    assert (applied(), applied(add_generation_prompt=False)) == ("<|im_start|>assistant\n", "")
    assert applied({"role": "assistant", "content": "Well"}) == "<|im_start|>assistant\nWell"


def test_apply_template_leaves_out_the_bos_that_a_completion_adds(gateway):
    body = {"model": "with_bos", "messages": [{"role": "user", "content": "Hi"}]}
    prompt = gateway.ok("/apply-template", body)["prompt"]
    tokens = gateway.ok("/tokenize", {"model": "with_bos", "content": prompt, "add_special": True})["tokens"]
    assert (prompt, tokens) == ("user: Hi", gateway.prompt_ids(**body))


def test_slots_show_who_runs_and_can_fail_when_none_is_free(gateway):
    with gateway.stream("/completion", {"model": "slow", "prompt": "Hi", "n_predict": 60_000}) as told:
        next(told)
        [slot] = gateway.ok("/slots?model=slow")
        assert (slot["is_processing"], slot["next_token"][0]["n_decoded"] > 0) == (True, True)
        assert gateway.fetch("/slots?model=slow&fail_on_no_slot=1").status == 503
    wait_for(lambda: not gateway.ok("/slots?model=slow")[0]["is_processing"])


def test_tokenize_gives_pieces_as_text_or_bytes(gateway):
    tokens = gateway.ok("/tokenize", {"model": "model", "content": "Hello\N{OWL}", "with_pieces": True})[
        "tokens"
    ]
    assert [token["piece"] for token in tokens] == ["Hello", [240, 159], [166], [137]]
    plain, special = (
        gateway.ok("/tokenize", {"model": "embedder", "content": "a", "add_special": adds})["tokens"]
        for adds in (None, True)
    )
    assert (plain, special) == ([6], [0, 6, 2])


def test_embedding_gives_a_list_of_one_vector_for_each_text(gateway):
    rows = gateway.embed(texts=["a", "b"], normalize=True)[0]
    assert gateway.ok("/embedding", {"content": ["a", "b"], "embd_normalize": 2}) == [
        {"index": row.index, "embedding": [list(row.values)]} for row in rows
    ]


def test_infill_needs_a_model_with_the_tokens(gateway):
    reply = gateway.fetch("/infill", {"model": "model", "input_prefix": "a", "input_suffix": "b"})
    assert (reply.status, "fill-in-the-middle" in reply.complaint) == (400, True)


def test_a_lone_model_needs_no_name_to_fill_in_or_to_say_that_it_is_full(tmp_path):
    write_model(tmp_path / "coder", "max_batch_size: 1", step_seconds=0.01)
    path = tmp_path / "coder/1/tokenizer.json"
    source = path.read_text()
    for old, new in zip(("start", "text", "code"), ("prefix", "suffix", "middle"), strict=True):
        source = source.replace(json.dumps(f"<jupyter_{old}>"), json.dumps(f"<fim_{new}>"))
    path.write_text(source)

    with Gateway(tmp_path) as gateway:
        result = gateway.ok("/infill", {"input_prefix": "Hello", "input_suffix": " world", "n_predict": 1})
        assert (result["content"], result["tokens_evaluated"]) == ("Hello", 5)
        assert "insert" in gateway.ok("/api/show", {"model": "coder"})["capabilities"]
        assert gateway.ok("/health?fail_on_no_slot=1") == {"status": "ok"}
        with gateway.stream("/completion", {"prompt": "Hi", "n_predict": 60_000}):
            assert [gateway.fetch(f"/health{query}").status for query in ("", "?fail_on_no_slot=1")] == [
                200,
                503,
            ]
