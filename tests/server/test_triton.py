"""Triton's protocol through our own stubs. tests/interop has the real tritonclient."""

import json
import queue
import time

import grpc
import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from tests.support.encoders import WORDS, write_bert
from tests.support.scripted import FAIL, script
from tests.support.scripted_server import scripted_server, write_scripted_version
from tests.support.server import PATIENCE, SCRIPTED, Server, refusal_of, wait_for
from tests.support.smollm import APPLE, EOS, HELLO, WORLD
from tests.support.triton_calls import (
    ask,
    endings,
    infer,
    open_stream,
    outputs,
    packed,
    request,
    scheduled,
    streamed,
)

TEXTS = [" ".join(WORDS[-3:]), WORDS[-1]]


@pytest.fixture
def saying(tokenizer):
    """A prompt that has the scripted model emit some ids."""
    return lambda *token_ids: b"".join(map(tokenizer.token_bytes, script(*token_ids))).decode()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """An encoder and a decoder that load on demand, behind a key."""
    root = tmp_path_factory.mktemp("triton")
    pull(str(write_bert(tmp_path_factory.mktemp("bert") / "source")), root / "encoder")
    write_scripted_version(root / "model/1")
    with Server("--model-repository", root, "--load-on-demand", "--api-key", "k", command=SCRIPTED) as server:
        yield server


KEY = (("authorization", "Bearer k"),)


def test_a_whole_answer_follows_its_prompt_unless_that_is_excluded(scripted, saying):
    prompt = saying(HELLO, WORLD, EOS)
    response = infer(scripted, request(prompt, fields={"id": "a"}))
    assert (response.model_name, response.model_version, response.id) == ("model", "1", "a")
    assert outputs(response) == {"text_output": prompt + "Hello world", "finish_reason": "stop"}
    wanted = {"outputs": [{"name": "text_output"}]}
    alone = infer(scripted, request(prompt, fields=wanted, exclude_input_in_output=True))
    assert outputs(alone) == {"text_output": "Hello world"}


@pytest.mark.parametrize(("skips", "text"), [(None, "Hello"), (False, "<|im_start|>Hello")])
def test_control_tokens_are_hidden_as_by_vllm(scripted, saying, skips, text):
    proto = request(
        saying(1, HELLO, EOS), settings={"skip_special_tokens": skips}, exclude_input_in_output=True
    )
    assert outputs(infer(scripted, proto))["text_output"] == text


def test_inputs_may_come_as_contents_and_settings_as_parameters(scripted):
    inputs = [
        {"name": "text_input", "datatype": "BYTES", "shape": [1, 1], "contents": {"bytes_contents": [b"Hi"]}},
        {"name": "exclude_input_in_output", "datatype": "BOOL", "contents": {"bool_contents": [True]}},
    ]
    parameters = {
        "max_tokens": {"int64_param": 2},
        "triton_enable_empty_final_response": {"bool_param": True},
    }
    response = ask(scripted, "ModelInfer", model_name="model", inputs=inputs, parameters=parameters)
    assert outputs(response) == {"text_output": "HelloHello", "finish_reason": "length"}


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({"max_tokens": "1", "temperature": "0.1", "top_k": -1, "n": 1, "seed": None}, (" apple", "length")),
        (
            {"structured_outputs": json.dumps({"regex": "ab", "json": None, "_backend_was_auto": False})},
            ("ab", "stop"),
        ),
        ({"guided_decoding": {"choice": [" apple", "pear"]}}, (" apple", "stop")),
        ({"structured_outputs": {"json": {"const": 7}}}, ("7", "stop")),
        ({"stop": "wor"}, (" apple ", "stop")),
        ({"stop": ["world peace"]}, (" apple world", "stop")),
        ({"stop_token_ids": [WORLD]}, (" apple", "stop")),
        ({"logit_bias": {APPLE: -100}}, ("Hello world", "stop")),
        ({"ignore_eos": "True", "logit_bias": {EOS: -100}, "max_tokens": 3}, (" apple worldHello", "length")),
    ],
)
def test_settings_are_taken_as_vllms_backend_takes_them(scripted, saying, settings, ending):
    assert endings(open_stream(scripted, [streamed("a", saying(APPLE, WORLD, EOS), **settings)])) == {
        "a": ending
    }


def test_a_finish_reason_that_is_asked_for_is_in_every_response(scripted):
    proto = request(settings={"max_tokens": 3}, stream=True, return_finish_reason=True)
    *parts, last = (outputs(message.infer_response) for message in open_stream(scripted, [proto]))
    assert ({part["finish_reason"] for part in parts}, last["finish_reason"]) == ({"None"}, "length")


EXTRAS = ("finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens", "num_output_tokens")


@pytest.mark.parametrize("extra", EXTRAS)
def test_each_further_output_comes_only_if_it_is_asked_for(scripted, saying, extra):
    flags = {f"return_{name}": name == extra for name in EXTRAS}
    proto = request(saying(HELLO, WORLD, EOS), exclude_input_in_output=True, **flags)
    # The stop token counts, as in vLLM. There are no logprobs to list, since no setting asked for any.
    value = dict(zip(EXTRAS, ("stop", pytest.approx(0, abs=1e-6), "null", 5, 3), strict=True))[extra]
    assert outputs(infer(scripted, proto)) == {"text_output": "Hello world", extra: value}


def test_logprobs_have_the_drawn_token_first_and_the_stop_token_last(scripted, saying):
    settings = {"logprobs": 1, "logit_bias": {APPLE: -100}}
    proto = request(
        saying(APPLE, EOS), settings=settings, return_logprobs=True, return_cumulative_logprob=True
    )
    given = outputs(infer(scripted, proto))
    first, last = json.loads(given["logprobs"])
    assert list(first.items()) == [
        (str(HELLO), {"logprob": pytest.approx(-30), "rank": 2, "decoded_token": "Hello"}),
        (str(APPLE), {"logprob": pytest.approx(0, abs=1e-6), "rank": 1, "decoded_token": " apple"}),
    ]
    assert (list(last), given["cumulative_logprob"]) == ([str(EOS)], pytest.approx(-30))


def test_a_lower_level_of_priority_goes_first_and_any_level_before_none(tmp_path, saying):
    with scripted_server(tmp_path, config="max_batch_size: 1", step_seconds=0.005) as server:
        blocker, requests = server.call(prompt="Hi", max_tokens=60000, ignore_eos=True), queue.Queue()
        next(blocker)
        call = open_stream(server, iter(requests.get, None))
        for count, level in enumerate((0, 2**62, 2, 1), 1):
            requests.put(request(saying(EOS), fields={"id": str(level), **scheduled(priority=level)}))
            wait_for(lambda: server.ask("GetLoad").queued_request_count == count)  # noqa: B023
        blocker.cancel()
        requests.put(None)
        assert [int(message.infer_response.id) for message in call] == [1, 2, 2**62, 0]


def test_a_request_that_outlasts_its_timeout_is_an_error(scripted, guarded, saying):
    assert outputs(infer(scripted, request(saying(EOS), fields=scheduled(timeout=2**63 - 1))))[
        "finish_reason"
    ]
    endless = request(model="slow", fields=scheduled(timeout=50_000), settings={"max_tokens": 60000})
    vectors = request(TEXTS * 500, "encoder", fields=scheduled(timeout=1))
    for attempt in (lambda: infer(scripted, endless), lambda: infer(guarded, vectors, KEY)):
        assert refusal_of(attempt).message == "Request timeout expired"


def altered(raws=None, **tensor):
    """A request with one input, some of whose fields are replaced."""
    tensor = {"name": "text_input", "datatype": "BYTES", "shape": [1]} | tensor
    raws = [packed(b"Hi")] if raws is None else raws
    return triton.ModelInferRequest(model_name="model", inputs=[tensor], raw_input_contents=raws)


@pytest.mark.parametrize(
    ("proto", "complaint"),
    [
        (altered([b"Hi"]), "after its length"),
        (altered([b"\xff\xff\xff\xffHi"]), "after its length"),
        (altered([packed(b"a", b"b")]), "exactly 1"),
        (altered([packed(b"\xff")]), "UTF-8"),
        (altered([b"", b""]), "2 entries for 1 inputs"),
        (altered([]), "0 in bytes_contents"),
        (altered(contents={"bytes_contents": [b"Hi"]}), "both"),
        (altered(shape=[2**62, 2**62]), "one element"),
        (altered(shape=[-1, -1]), "negative"),
        (altered(datatype="INT32"), "datatype BYTES"),
        (altered(name="image" * 9000), "not 'image"),
        (altered([b""], name="stream", datatype="BOOL"), "one byte"),
        (altered([b"\0"], name="stream", datatype="BOOL"), "text_input is missing"),
        (altered(parameters={"shared_memory_region": {"string_param": "a"}}), "shared_memory_region"),
        (request(text_input=True), "twice"),
        (request(""), "text_input is empty"),
        (request(stream=True), "use ModelStreamInfer"),
        (request(fields={"outputs": [{"name": "logits"}]}), "not 'logits'"),
        (request(fields=scheduled(priority=-1)), "priority must be an integer"),
        (request(fields={"parameters": {"timeout": {"string_param": "1"}}}), "timeout must be an integer"),
        (request(settings={"structured_outputs": "["}), "structured_outputs is not JSON"),
        (request(settings={"structured_outputs": 7}), "must be a JSON object"),
        (request(settings={"structured_outputs": {"regex": "a", "choice": ["a"]}}), "only one"),
        (request(settings={"structured_outputs": {"choice": []}}), "choices"),
        (request(settings={"guided_decoding": {"whitespace_pattern": " "}}), "not 'whitespace_pattern'"),
        (request(embedding_request={"input": [1, 2]}), "must be one text"),
        (request(embedding_request={"input": "\ud800"}), "text"),
        (request(embedding_request={"input": "a", "pooling_params": {"dimensions": []}}), "dimensions must"),
        (request(embedding_request={"input": "a", "pooling_params": {"softmax": 1}}), "not 'softmax'"),
        (request(fields={"model_version": "9" * 30}), "model_version"),
        (request(fields={"parameters": {"sequence_id": {"int64_param": 1}}}), "not 'sequence_id'"),
        (request(settings="{"), "not JSON"),
        (request(settings="[" * 100_000), "not JSON"),
        (request(settings="[]"), "JSON object"),
        (request(settings={"lora_name": "a"}), "not 'lora_name'"),
        (request(settings={"n": 2}), "not 'n'"),
        (request(settings={"max_tokens": 2**40}), "max_tokens must be a 32-bit integer"),
        (request(settings={"max_tokens": 1.5}), "max_tokens must be a 32-bit integer"),
        (request(settings={"temperature": True}), "temperature must be a number"),
        (request(settings={"temperature": 10**400}), "temperature must be a number"),
        (request(settings={"temperature": "NaN"}), "temperature must be finite"),
        (request(settings={"top_p": 2}), "top_p must be from 0 to 1"),
        (request(settings={"stop": [1]}), "stop must be a list"),
        (request(settings={"stop": "\ud800"}), "stop must be a list"),
        (request(settings={"logit_bias": {"a": 1}}), "logit_bias.token_id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_with_its_cause_and_counted(scripted, proto, complaint):
    before = scripted.metric("lastword_refusals_total")
    refused = refusal_of(lambda: infer(scripted, proto))
    assert refused.code == "INVALID_ARGUMENT"
    assert complaint in refused.message
    assert scripted.metric("lastword_refusals_total") == before + 1


def test_each_request_on_a_half_closed_stream_ends_once_and_an_error_ends_no_other(scripted, saying):
    requests = [
        streamed("long", model="slow", max_tokens=30),
        streamed("lost", model="nope"),
        request(fields={"id": "echo"}, stream=True, exclude_input_in_output=False),
        streamed("empty", saying(EOS)),
        request(fields={"id": "whole"}, settings={"max_tokens": 1}),
    ]
    call = open_stream(scripted, requests)
    ended = endings(call)
    assert ended.pop("lost")[1].startswith("[request id: lost] NOT_FOUND: there is no model 'nope'")
    assert "INVALID_ARGUMENT: exclude_input_in_output" in ended.pop("echo")[1]
    assert ended == {"long": ("Hello" * 30, "length"), "empty": ("", "stop"), "whole": ("HiHello", "length")}
    assert call.code() is grpc.StatusCode.OK


def test_a_stream_takes_more_requests_than_it_holds_open(scripted):
    ended = endings(open_stream(scripted, [streamed(str(number), "") for number in range(300)]))
    assert len(ended) == 300


def test_requests_run_at_once_and_cancelling_the_stream_frees_them_all(scripted):
    def cancelled():
        return scripted.metric("lastword_requests_total", stop_reason="CANCELLED")

    before, seen = cancelled(), set()
    call = open_stream(scripted, [streamed(name, model=name, max_tokens=60000) for name in ("slow", "model")])
    while len(seen) < 2:
        seen.add(next(call).infer_response.id)
    assert scripted.ask("GetLoad").running_request_count == 2
    call.cancel()
    wait_for(lambda: cancelled() == before + 2)
    assert scripted.ask("GetLoad").running_request_count == 0


def test_a_caller_who_stops_reading_and_then_leaves_is_freed_quietly(scripted):
    def refused():
        return scripted.metric("lastword_refusals_total", method="ModelStreamInfer")

    before, logged = refused(), len(scripted.log)
    requests = [streamed("long", model="slow", max_tokens=60000), *[streamed("x" * 1000, "")] * 1000]
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]  # so that writes soon block
    with scripted.connect(options) as client:
        call = open_stream(client, requests)
        wait_for(lambda: refused() >= before + 255 and scripted.ask("GetLoad").running_request_count)
        call.cancel()
        wait_for(lambda: not scripted.ask("GetLoad").running_request_count)
    assert refused() < before + 1000
    assert "Traceback" not in scripted.log[logged:]


def test_an_answer_that_fails_is_an_error_and_the_stream_goes_on(scripted, saying):
    assert refusal_of(lambda: infer(scripted, request(saying(WORLD, FAIL)))).code == "INTERNAL"
    requests = queue.Queue()
    requests.put(streamed("cut", saying(WORLD, FAIL)))
    call = open_stream(scripted, iter(requests.get, None))
    text, error = endings([next(call), next(call)])["cut"]
    assert (text, error.startswith("[request id: cut] INTERNAL")) == (" world", True)
    requests.put(streamed("next", max_tokens=1))
    requests.put(None)
    assert endings(call) == {"next": ("Hello", "length")}


def test_an_answer_cut_by_shutdown_is_an_error(tmp_path):
    with scripted_server(tmp_path, "--drain-seconds", 0.2, step_seconds=0.01) as server:
        call = open_stream(server, [streamed("a", max_tokens=60000)])
        whole = GRPCInferenceServiceStub(server.channel).ModelInfer.future(
            request(settings={"max_tokens": 60000})
        )
        wait_for(lambda: server.ask("GetLoad").running_request_count == 2)
        server.process.terminate()
        assert "UNAVAILABLE: the server shut down" in endings(call)["a"][1]
        assert whole.code() is grpc.StatusCode.UNAVAILABLE
        assert server.process.wait() == 0


def test_statistics_count_each_outcome(scripted, saying):
    [before] = ask(scripted, "ModelStatistics", name="single").model_stats
    infer(scripted, request(saying(EOS), "single"))
    for failing in (request(saying(FAIL), "single"), request(model="single", settings={"top_p": 2})):
        refusal_of(lambda: infer(scripted, failing))  # noqa: B023
    [after] = (model for model in ask(scripted, "ModelStatistics").model_stats if model.name == "single")
    sums = after.inference_stats
    assert after.inference_count == sums.success.count == before.inference_count + 1
    assert sums.fail.count == before.inference_stats.fail.count + 2
    assert sums.success.ns == sums.queue.ns + sums.compute_infer.ns > 0
    assert after.last_inference / 1000 == pytest.approx(time.time(), abs=PATIENCE)


def test_readiness_knows_models_and_versions(scripted):
    proto = [("base", ""), ("base", "3"), ("base", "1"), ("base", "x"), ("nope", "")]
    ready = [ask(scripted, "ModelReady", name=name, version=version).ready for name, version in proto]
    assert ready == [True, True, False, False, False]


def test_only_liveness_and_readiness_need_no_key(guarded):
    assert ask(guarded, "ServerLive").live
    assert ask(guarded, "ServerReady").ready
    assert ask(guarded, "ModelReady", name="model").ready
    for method in triton.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods:
        if method.client_streaming:
            assert refusal_of(lambda: next(open_stream(guarded, []))).code == "UNAUTHENTICATED"
        elif not method.name.endswith(("Live", "Ready")):
            assert refusal_of(lambda: ask(guarded, method.name)).code == "UNAUTHENTICATED"  # noqa: B023


def test_an_encoder_loads_on_demand_and_gives_the_vectors_that_embed_gives(guarded):
    parameters = {"dimensions": {"int64_param": 4}, "normalize": {"bool_param": True}}
    response = infer(guarded, request(TEXTS, "encoder", fields={"parameters": parameters}), KEY)
    embeddings, _ = guarded.with_headers(**dict(KEY)).embed(
        model="encoder", texts=TEXTS, dimensions=4, normalize=True
    )
    [output], [raw] = response.outputs, response.raw_output_contents
    assert (output.name, output.datatype, output.shape) == ("embedding", "FP32", [2, 4])
    assert np.frombuffer(raw, "<f4").reshape(2, 4).tolist() == [list(row.values) for row in embeddings]


def test_an_embedding_request_gives_its_vector_as_json(guarded):
    asked = {"input": TEXTS[0], "pooling_params": {"dimensions": [4]}}
    flags = {"stream": False, "return_num_input_tokens": True, "return_num_output_tokens": True}
    given = outputs(infer(guarded, request("", "encoder", embedding_request=asked, **flags), KEY))
    [row], _ = guarded.with_headers(**dict(KEY)).embed(model="encoder", texts=TEXTS[:1], dimensions=4)
    assert json.loads(given.pop("text_output")) == list(row.values)
    assert given == {"num_input_tokens": row.token_count, "num_output_tokens": 0}


def test_a_decoder_without_pooling_refuses_to_embed(scripted):
    proto = request(fields={"outputs": [{"name": "embedding"}]})
    assert refusal_of(lambda: infer(scripted, proto)).reason == "UNSUPPORTED_BY_MODEL"
