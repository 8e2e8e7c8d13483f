import json
import math

import grpc
import pytest

from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub
from tests.support.scripted import script
from tests.support.server import PATIENCE, finish, refusal_of
from tests.support.smollm import EOS, VOCABULARY, WORLD

FLOATS = [
    "temperature",
    "top_p",
    "min_p",
    "typical_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
]
HI = [{"role": "user", "content": "Hi"}]

BAD_FIELDS = [
    ("prompt", {"prompt": ""}),
    ("prompt", {"prompt": "\x04"}),  # a byte that this vocabulary lacks
    ("prompt", {"prompt": "x" * (3 << 20)}),
    ("messages", {"messages": HI}),
    ("messages[0].role", {"prompt": "", "messages": [{"role": "usr" * 9000}]}),
    ("chat_template_kwargs", {"chat_template_kwargs": {"a": 1}}),
    ("chat_template_kwargs", {"prompt": "", "messages": HI, "chat_template_kwargs": {"a": [math.nan]}}),
    ("parts[1]", {"prompt": "", "parts": [{"text": "a"}, {}]}),
    ("max_tokens", {"max_tokens": 0}),
    ("max_tokens", {"max_tokens": -1}),
    ("max_tokens", {"max_tokens": 65537}),
    ("min_tokens", {"min_tokens": -1}),
    ("min_tokens", {"min_tokens": 5, "max_tokens": 4}),
    ("stop[1]", {"stop": ["a", ""]}),
    ("stop[0]", {"stop": ["a" * 1025]}),
    ("stop", {"stop": ["a"] * 257}),
    ("logprobs", {"logprobs": 101}),
    ("time_limit", {"time_limit": {}}),
    ("time_limit", {"time_limit": {"seconds": -1}}),
    ("request_id", {"request_id": "x" * 1025}),
    ("model_version", {"model": "model:1", "model_version": 2}),
    ("model", {"model": ""}),
    ("sampling.temperature", {"sampling": {"temperature": -1}}),
    ("sampling.top_k", {"sampling": {"top_k": -1}}),
    ("sampling.top_p", {"sampling": {"top_p": 1.01}}),
    ("sampling.repetition_penalty", {"sampling": {"repetition_penalty": 0}}),
    ("sampling.logit_bias[0]", {"sampling": {"logit_bias": [{"bias": 1}]}}),
]
for bad in (math.nan, math.inf, -math.inf):
    BAD_FIELDS += [(f"sampling.{name}", {"sampling": {name: bad}}) for name in FLOATS]
    BAD_FIELDS += [
        ("sampling.logit_bias[0].bias", {"sampling": {"logit_bias": [{"token_id": 1, "bias": bad}]}})
    ]
for bad in (-1, VOCABULARY):
    BAD_FIELDS += [
        ("prompt_token_ids", {"prompt": "", "prompt_token_ids": [1, bad]}),
        ("parts", {"prompt": "", "parts": [{"token_id": bad}]}),
        ("stop_token_ids", {"stop_token_ids": [bad]}),
        ("sampling.logit_bias[0]", {"sampling": {"logit_bias": [{"token_id": bad}]}}),
    ]


@pytest.fixture(scope="module")
def bystander(scripted):
    """A stream that runs throughout these tests, and must not notice them."""
    call = scripted.call(model="slow", prompt="Hi", max_tokens=60000)
    next(call)
    yield
    assert not call.done()
    scripted.leave(call)


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize(("field", "fields"), BAD_FIELDS, ids=[field for field, _ in BAD_FIELDS])
def test_a_bad_field_is_named_and_the_next_call_works(scripted, play, field, fields):
    refused = scripted.refusal(**({"model": "model", "prompt": "Hi"} | fields))
    assert (refused.code, refused.field) == ("INVALID_ARGUMENT", field)
    assert refused.message.startswith(field)
    assert play(WORLD, EOS).text == " world"


@pytest.mark.parametrize(
    "name", ["nope", "x" * 20_000, "../model", "a\nb", "Model"], ids=lambda name: name[:8]
)
def test_an_unknown_model_gets_a_short_list_of_what_there_is(scripted, name):
    refused = scripted.refusal(model=name, prompt="Hi")
    assert (refused.code, refused.reason) == ("NOT_FOUND", "MODEL_NOT_FOUND")
    assert "base, impatient, model" in refused.message
    assert "\n" not in refused.message


@pytest.mark.parametrize(
    "fields", [{"model": "base:1"}, {"model": "base:x"}, {"model": "base", "model_version": 0}]
)
def test_an_unknown_version_gets_the_list_of_versions(scripted, fields):
    refused = scripted.refusal(prompt="Hi", **fields)
    assert (refused.code, refused.message[-8:]) == ("NOT_FOUND", "it has 3")


@pytest.mark.parametrize(
    "fields", [{"model": "base:3"}, {"model": "base:latest"}, {"model": "base", "model_version": 3}]
)
def test_a_version_can_be_named(play, fields):
    answer = play(**fields)
    assert {(message.model, message.model_version) for message in (answer.started, answer.done)} == {
        ("base", 3)
    }


@pytest.mark.parametrize("data", [b"\xff\xff\xff", b"\x2a\x01\xff"], ids=["no_message", "prompt_not_utf8"])
def test_bytes_that_are_no_request_are_refused(scripted, data):
    generate = scripted.channel.unary_stream("/lastword.v1.InferenceService/Generate")
    refused = refusal_of(lambda: list(generate(data, timeout=PATIENCE)))
    assert (refused.code, "not this method's message" in refused.message) == ("INVALID_ARGUMENT", True)


def test_messages_need_a_chat_template(scripted):
    refused = scripted.refusal(model="base", messages=HI)
    assert (refused.code, refused.reason) == ("FAILED_PRECONDITION", "UNSUPPORTED_BY_MODEL")


def test_a_refusal_comes_before_any_header_so_grpc_retries_it(scripted):
    """The blocker stays until the first attempt is refused, so only a second attempt can succeed."""
    policy = {"maxAttempts": 5, "initialBackoff": "1s", "maxBackoff": "1s", "backoffMultiplier": 1}
    config = {
        "methodConfig": [
            {"name": [{}], "retryPolicy": policy | {"retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}
        ]
    }
    blocker = scripted.call(model="impatient", prompt="Hi", max_tokens=60000)
    next(blocker)
    with grpc.insecure_channel(scripted.address, [("grpc.service_config", json.dumps(config))]) as channel:
        request = pb.GenerateRequest(model="impatient", prompt_token_ids=script(WORLD, EOS))
        request.request_id = "retried"
        call = InferenceServiceStub(channel).Generate(request, timeout=PATIENCE)
        scripted.wait_for_log(" id=retried .*outcome=REFUSED")
        blocker.cancel()
        assert finish(call).text == " world"
