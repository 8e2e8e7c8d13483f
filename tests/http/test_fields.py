"""The request fields that OpenAI, vLLM, llama.cpp and Ollama document: none is ignored if it would matter."""

import json

import pytest

from tests.support.gateway import EOS, ROUTES, marked, raw, scripted_body, text_in

CHAT, TEXT, RESPONSES, COMPLETION, GENERATE, OLLAMA_CHAT, MESSAGES = ROUTES
EMBED, RERANK, INFILL = "/v1/embeddings", "/v1/rerank", "/infill"
VLLM, LLAMA, OLLAMA = (CHAT, TEXT, RESPONSES), (CHAT, TEXT, COMPLETION), (GENERATE, OLLAMA_CHAT)
HI = {"role": "user", "content": "Hi"}
VECTORS = (EMBED, "/embedding")
ORDER = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]

# Routes, a field's path, a value that is refused, and any that change nothing.
REFUSED = [
    (LLAMA, "mirostat", 2, 0),
    (LLAMA, "dry_multiplier", 0.8, 0.0),
    (LLAMA, "xtc_probability", 0.5, 0),
    (LLAMA, "dynatemp_range", 0.5, 0),
    (LLAMA, "top_n_sigma", 1, -1.0, 0),
    (LLAMA, "adaptive_target", 0, -1, -0.01),
    (LLAMA, "min_keep", 2, 0, 1),
    (LLAMA, "tfs_z", 0.9, 1.0),
    (LLAMA, "samplers", ["temperature", *ORDER[:-1]], ORDER, ORDER[3:], "edskypmxt", []),
    (LLAMA, "samplers", ["top_k", "infill"]),
    (LLAMA, "samplers", "tk"),
    (LLAMA, "n_indent", 4, 0),
    (LLAMA, "t_max_predict_ms", 500, 0, -1),
    (LLAMA, "grammar_lazy", True, False),
    (LLAMA, "preserved_tokens", ["<|im_start|>"], []),
    (LLAMA, "lora", [{"id": 0, "scale": 1}], []),
    (LLAMA, "image_data", [{"id": 1, "data": "AAAA"}], []),
    (LLAMA, "best_of", 2, 1),
    ([CHAT], "reasoning_format", "none", "auto", "deepseek"),
    ([CHAT], "parse_tool_calls", False, True),
    ([CHAT], "generation_prompt", "<think>", ""),
    ([INFILL], "input_extra", [{"filename": "a.py", "text": "b"}]),
    ([RESPONSES, COMPLETION], "prompt_logprobs", 0),
    (VLLM, "logprob_token_ids", [1], []),
    (VLLM, "use_beam_search", True, False),
    (VLLM, "allowed_token_ids", [1], []),
    (VLLM, "bad_words", ["Hello"], []),
    (VLLM, "include_stop_str_in_output", True, False),
    (VLLM, "truncation_side", "right", "left"),
    (VLLM, "return_tokens_as_token_ids", True, False),
    (VLLM, "return_token_ids", True, False),
    (VLLM, "return_token_offsets", True, False),
    (VLLM, "return_prompt_text", True, False),
    (VLLM, "return_weight_versions", True, False),
    (VLLM, "logits_processors", ["a.B"], []),
    (VLLM, "vllm_xargs", {"a": 1}, {}),
    (VLLM, "watermarking", True, False),
    (VLLM, "repetition_detection", {"max_pattern_size": 4}),
    (VLLM, "kv_transfer_params", {"do_remote_decode": True}),
    (VLLM, "guided_whitespace_pattern", " ?", ""),
    (VLLM, "structured_outputs.whitespace_pattern", " ?"),
    (VLLM, "structured_outputs.structural_tag", "{}"),
    (VLLM, "structured_outputs.disable_any_whitespace", True, False),
    (VLLM, "structured_outputs.disable_additional_properties", True, False),
    ([TEXT], "prompt_embeds", "AAAA"),
    ([CHAT, COMPLETION], "echo", True, False),
    ([CHAT], "add_special_tokens", True, False),
    ([CHAT], "chat_template", "{{ messages }}"),
    ([CHAT], "messages[0].tools", [{"type": "function"}], []),
    ([CHAT], "messages[0].audio", {"id": "a"}),
    ([CHAT], "messages[0].function_call", {"name": "f"}),
    ([CHAT], "functions", [{"name": "f"}], []),
    ([CHAT], "function_call", {"name": "f"}, "none", "auto"),
    ([CHAT], "audio", {"voice": "ash"}),
    ([CHAT], "web_search_options", {}),
    ([CHAT], "reasoning_effort", "little", "", "none", "high"),
    ([CHAT, RESPONSES], "include_reasoning", False, True),
    ([CHAT, RESPONSES], "moderation", {"model": "a"}),
    ([RESPONSES], "reasoning.mode", "pro", "standard"),
    ([RESPONSES], "reasoning.effort", "little", "low"),
    ([RESPONSES], "context_management", [{"type": "compaction"}], []),
    ([RESPONSES], "conversation", "conv_1"),
    ([RESPONSES], "previous_input_messages", [{"role": "user"}], []),
    ([RESPONSES], "background", True, False),
    ([MESSAGES], "container", "container_1"),
    ([MESSAGES], "mcp_servers", [{"type": "url", "name": "a"}], []),
    ([MESSAGES], "thread", {"type": "create"}),
    ([MESSAGES], "compaction", {"type": "summarize"}),
    ([MESSAGES], "output_config.effort", "little", "low", "max"),
    ([MESSAGES], "thinking.type", "on", "adaptive", "disabled"),
    (OLLAMA, "options.mirostat", 1, 0),
    (OLLAMA, "options.tfs_z", 2, 1),
    (OLLAMA, "options.penalize_newline", False, True),
    (OLLAMA, "_debug_render_only", True, False),
    ([GENERATE], "system", "Be brief", ""),  # beside raw
    ([GENERATE], "template", "{{ .Prompt }}", ""),
    ([GENERATE], "width", 512, 0),
    ([OLLAMA_CHAT], "think", "little", "", False, True, "low"),
    ([*VECTORS, RERANK], "add_special_tokens", False, True),
    ([*VECTORS, RERANK], "truncation_side", "left", "right"),
    ([*VECTORS, RERANK], "padding", "max_length", "do_not_pad"),
    ([*VECTORS, RERANK], "chat_template_kwargs", {"instruction": "a"}, {}),
    ([*VECTORS, RERANK], "truncate_prompt_tokens", 2, -1, 512),
    (VECTORS, "input_type", "no_such_prompt", ""),
    (VECTORS, "embd_normalize", 1, -1),
    (VECTORS, "embed_dtype", "float16", "float32"),
    (VECTORS, "endianness", "big", "native", "little"),
    (VECTORS, "encoding_format", "bytes", "float"),
    (VECTORS, "messages", [{"role": "user", "content": "a"}]),
    ([RERANK], "instruction", "Find rivers", ""),
    ([RERANK], "max_tokens_per_query", 2, 0),
    ([RERANK], "rank_fields", ["title"], ["text"]),
    ([RERANK], "top_n", -1, 0),
]

# These change how or where the work is done, or tune something that is off.
HARMLESS = [
    (VLLM, {"user": "a", "safety_identifier": "a", "service_tier": "auto", "store": True, "metadata": {}}),
    (VLLM, {"prompt_cache_key": "a", "prompt_cache_retention": "24h", "session_id": "a", "priority": 0}),
    (VLLM, {"length_penalty": 2, "spaces_between_special_tokens": True, "stream_interval": 4}),
    ([CHAT], {"prediction": {"type": "content", "content": "a"}, "modalities": ["text"]}),
    ([RESPONSES], {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}),
    ([CHAT, RESPONSES], {"verbosity": "low", "text": {"verbosity": "low"}}),
    (
        [MESSAGES],
        {"metadata": {"user_id": "a"}, "service_tier": "auto", "speed": "fast", "inference_geo": "us"},
    ),
    (LLAMA, {"mirostat_tau": 5, "mirostat_eta": 0.1, "dynatemp_exponent": 1, "xtc_threshold": 0.1}),
    (
        LLAMA,
        {"dry_base": 1.75, "dry_allowed_length": 2, "dry_sequence_breakers": ["\n"], "adaptive_decay": 0.9},
    ),
    (LLAMA, {"cache_prompt": False, "id_slot": 0, "n_keep": -1, "n_discard": 0, "timings_per_token": True}),
    (OLLAMA, {"options": {"num_ctx": 2048, "num_keep": -1, "num_thread": 8, "num_gpu": 0, "use_mmap": True}}),
]

# Routes, fields, and what `mirror` then answers to the message "Hi".
SHOWN = [
    ([CHAT, RESPONSES], {}, ":Hi;?"),
    ([CHAT], {"add_generation_prompt": False}, ":Hi;"),
    ([CHAT], {"documents": [{"title": "a", "text": "b"}]}, ':Hi;[{"title": "a", "text": "b"}]?'),
    ([CHAT], {"messages": [{"role": "user", "name": "Ann", "content": "Hi"}]}, "Ann:Hi;?"),
    ([CHAT], {"messages": [{"role": "assistant", "refusal": "No"}]}, ":No;?"),
    ([CHAT], {"reasoning_effort": "none"}, ":Hi;noneFalse?"),
    ([CHAT], {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": 0}}, ":Hi;low0?"),
    ([CHAT, RESPONSES], {"reasoning": {"effort": "high"}}, ":Hi;highTrue?"),
    ([CHAT, MESSAGES], {"thinking": {"type": "disabled"}}, ":Hi;noneFalse?"),
    ([CHAT, MESSAGES], {"thinking": {"type": "adaptive"}}, ":Hi;True?"),
    ([MESSAGES], {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, ":Hi;lowTrue?"),
    ([MESSAGES], {"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}}, ":Hi;noneFalse?"),
    ([CHAT], {"thinking": False}, ":Hi;noneFalse?"),
    ([MESSAGES], {"messages": [HI, {"role": "system", "output_config": {"effort": "low"}}]}, ":Hi;lowTrue?"),
    (
        [RESPONSES],
        {"input": [HI, {"type": "configuration_update", "reasoning": {"effort": "low"}}]},
        ":Hi;lowTrue?",
    ),
    ([RESPONSES], {"input": [{"type": "agent_message", "author": "Ann", "content": "Hi"}]}, "Ann:Hi;?"),
    ([OLLAMA_CHAT], {"think": False}, ":Hi;noneFalse?"),
    ([OLLAMA_CHAT], {"think": True}, ":Hi;True?"),
    ([OLLAMA_CHAT], {"think": "low"}, ":Hi;lowTrue?"),
    (
        [CHAT, RESPONSES],
        {"chat_template_kwargs": {"shown": {"z": 12345678901234567, "a": [1.0, 1]}}},
        ':Hi;{"z": 12345678901234567, "a": [1.0, 1]}?',
    ),
]


def by_route(table):
    return [pytest.param(route, row, id=f"{route} {str(row[0])[:40]}") for on, *row in table for route in on]


def plain_body(route):
    own = {
        **{path: {"model": "embedder", "input": ["a b c"]} for path in VECTORS},
        RERANK: {"model": "reranker", "query": "a", "documents": ["b c d e", "f"]},
        INFILL: {"model": "model", "input_prefix": "a", "input_suffix": "b"},
    }
    return own.get(route) or scripted_body(route, f"Hello world{EOS}")


def with_field(route, path, value):
    body = holder = plain_body(route)
    *outer, name = path.split(".")
    for step in outer:
        holder = holder["messages"][0] if step == "messages[0]" else holder.setdefault(step, {})
    holder[name] = value
    return body


def result(gateway, route, body):
    reply = gateway.ok(route, body)
    return text_in(reply) if route in ROUTES else reply


@pytest.mark.parametrize(("route", "row"), by_route(REFUSED))
def test_a_field_that_cannot_be_honoured_is_refused_by_name_unless_it_changes_nothing(gateway, route, row):
    path, refused, *neutral = row
    reply = gateway.fetch(route, with_field(route, path, refused))
    assert (reply.status, reply.complaint.split()[0]) == (400, path)
    for value in neutral:
        expected = "Hello world" if route in ROUTES else gateway.ok(route, plain_body(route))
        assert result(gateway, route, with_field(route, path, value)) == expected


@pytest.mark.parametrize(("route", "row"), by_route(HARMLESS))
def test_a_field_that_cannot_change_the_answer_is_accepted(gateway, route, row):
    assert result(gateway, route, plain_body(route) | row[0]) == "Hello world"


@pytest.mark.parametrize(("route", "row"), by_route(SHOWN))
def test_a_field_reaches_the_template_as_it_was_sent(gateway, route, row):
    fields, shown = row
    messages = {"input" if route == RESPONSES else "messages": [HI]}
    assert result(gateway, route, {"model": "mirror", "stream": False} | messages | fields) == shown


SEVEN = {"const": 7}
CONSTRAINTS = {
    "json_schema": {"const": 1},
    "grammar": 'root ::= "2"',
    "guided_json": {"const": 3},
    "guided_regex": "4",
    "guided_grammar": 'root ::= "5"',
    "guided_choice": ["6"],
    "structured_outputs": {"json": SEVEN},
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": 8}}},
}


@pytest.mark.parametrize("first", CONSTRAINTS)
def test_any_two_constraints_are_refused_by_their_names(gateway, first):
    assert gateway.play(CHAT, "Hello", **{first: CONSTRAINTS[first]}).reason == "CONSTRAINT_COMPLETE"
    for second in CONSTRAINTS.keys() - {first}:
        reply = gateway.fetch(CHAT, plain_body(CHAT) | {name: CONSTRAINTS[name] for name in (first, second)})
        assert reply.status == 400
        assert all(name in reply.complaint for name in (first, second))


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"guided_json": SEVEN, "response_format": {"type": "json_object"}}),
        (CHAT, {"guided_json": SEVEN, "response_format": {"type": "text"}}),
        (TEXT, {"guided_json": json.dumps(SEVEN), "json_schema": SEVEN}),
        (RESPONSES, {"structured_outputs": {"json": SEVEN, "json_object": True}}),
    ],
)
def test_a_schema_holds_beside_json_mode_and_beside_itself(gateway, route, fields):
    assert gateway.play(route, '{"a": 1}', **fields).text.strip() == "7"


@pytest.mark.parametrize("name", ["none", "auto", "required"])
def test_an_object_forces_a_tool_whatever_its_name(gateway, name):
    tools = [{"type": "function", "function": {"name": each}} for each in ("other", name)]
    script = f'<tool_call>\n{{"name": "other", "arguments": {{}}}}\n</tool_call>{EOS}'
    body = scripted_body(CHAT, script, max_tokens=200, tools=tools, tool_choice=tools[1])
    [call] = gateway.ok(CHAT, body)["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == name


def test_results_reach_the_model_in_the_order_of_their_calls(gateway):
    def results_shown(route, **conversation):
        text = result(gateway, route, {"model": "mirror", "stream": False, **conversation})
        return sorted(["SEVEN", "MANY"], key=text.index)

    calls = [{"id": f"c{n}", "function": {"name": f"f{n}", "arguments": {}}} for n in (1, 2)]
    by_id = [
        {"role": "tool", "tool_call_id": f"c{n}", "content": text} for n, text in [(2, "SEVEN"), (1, "MANY")]
    ]
    by_name = [
        {"role": "tool", "tool_name": f"f{n}", "content": text} for n, text in [(2, "SEVEN"), (1, "MANY")]
    ]
    without_ids = [{"function": call["function"]} for call in calls]
    for route, made, results in [
        (CHAT, calls, by_id),
        (OLLAMA_CHAT, calls, by_name),
        (OLLAMA_CHAT, without_ids, by_name),
    ]:
        assert results_shown(route, messages=[{"role": "assistant", "tool_calls": made}, *results]) == [
            "MANY",
            "SEVEN",
        ]
    items = [{"type": "function_call", "call_id": call["id"], "name": "f"} for call in calls]
    items += [
        {"type": "function_call_output", "call_id": r["tool_call_id"], "output": r["content"]} for r in by_id
    ]
    assert results_shown(RESPONSES, input=items) == ["MANY", "SEVEN"]


def test_ignore_eos_bans_it_for_llama_cpp_and_passes_over_it_for_vllm(gateway):
    fields = {"max_tokens": 3, "ignore_eos": True}
    assert gateway.play(COMPLETION, f"a{EOS} world", **fields).text == "aHello world"
    assert gateway.play(TEXT, f"a{EOS} world", **fields).text == "a world"
    assert gateway.play(COMPLETION, f"a{EOS} world", stop=" world", **fields).reason == "STOP_STRING"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("stream", [False, True])
def test_a_control_token_is_hidden_unless_it_is_asked_for_or_is_a_stop(gateway, route, stream):
    def play(**settings):
        return gateway.play(
            route, f"a{EOS} world", max_tokens=3, stream=stream, logit_bias={"1": 50, "2": -99}, **settings
        ).text

    assert play() == "a world"
    assert play(skip_special_tokens=False) == "a<|im_start|> world"
    assert play(stop=["<|im_start|>"]) == "a"


def test_post_sampling_probs_are_refused_where_any_are_asked_for(gateway):
    for route in LLAMA:
        body = plain_body(route) | {"post_sampling_probs": True}
        assert [gateway.fetch(route, body | {"n_probs": count}).status for count in (None, 2)] == [200, 400]


def test_truncate_prompt_tokens_is_the_most_that_any_route_reads(gateway):
    long_chat = {"model": "model", "messages": [{"role": "user", "content": "a " * 50 + marked(EOS)}]}
    mixed = {"model": "model", "prompt": [81] * 50 + [raw(EOS)]}
    for route, body, count in [(CHAT, long_chat, 9), (TEXT, mixed, 9), (EMBED, plain_body(EMBED), 4)]:
        assert gateway.ok(route, body | {"truncate_prompt_tokens": count})["usage"]["prompt_tokens"] == count
    assert (
        gateway.ok(RERANK, plain_body(RERANK) | {"truncate_prompt_tokens": 5})["usage"]["prompt_tokens"] == 10
    )


@pytest.mark.parametrize(("adds", "count"), [(None, 3), (True, 3), (False, 2)])
def test_add_special_tokens_says_whether_a_prompt_gets_a_bos(gateway, adds, count):
    body = {"model": "with_bos", "prompt": "<|endoftext|>Hello", "max_tokens": 1, "add_special_tokens": adds}
    assert gateway.ok(TEXT, body)["usage"]["prompt_tokens"] == count


def test_num_keep_says_what_truncating_spares(gateway):
    body = {
        "model": "small",
        "prompt": raw(f" world{EOS}") + " a" * 50,
        "raw": True,
        "truncate": True,
        "stream": False,
    }
    counts = [
        gateway.ok(GENERATE, body | {"options": {"num_keep": kept}})["prompt_eval_count"]
        for kept in (4, 30, -1)
    ]
    assert counts == [31, 35, 39]


@pytest.mark.parametrize("route", VECTORS)
@pytest.mark.parametrize(
    ("fields", "meant"),
    [
        ({"input_type": "query"}, {"prompt_name": "query"}),
        ({"normalize": True}, {"normalize": True}),
        ({"use_activation": True}, {"normalize": True}),
        ({"embd_normalize": 2}, {"normalize": True}),
        ({"dimensions": 3}, {"dimensions": 3}),
    ],
)
def test_an_embedding_setting_is_honoured_under_each_name(gateway, route, fields, meant):
    reply = gateway.ok(route, plain_body(route) | fields)
    vector = reply["data"][0]["embedding"] if route == EMBED else reply[0]["embedding"][0]
    expected, plain = (list(gateway.embed(texts=["a b c"], **proto)[0][0].values) for proto in (meant, {}))
    assert vector == expected != plain


@pytest.mark.parametrize("fields", [{"raw_scores": True}, {"use_activation": False}])
def test_raw_scores_are_asked_for_under_each_name(gateway, fields):
    expected = gateway.rerank(**plain_body(RERANK), raw_scores=True).results
    results = gateway.ok(RERANK, plain_body(RERANK) | fields)["results"]
    assert [row["relevance_score"] for row in results] == [row.score for row in expected]
