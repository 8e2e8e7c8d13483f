"""Pictures through a server, in every protocol, for tiny models with random weights."""

import base64
import shutil
import zlib

import pytest

from lastword.v1 import inference_pb2 as pb
from lastword.v1 import models_pb2
from tests.support.gateway import Gateway, write_model
from tests.support.pictures import FAMILIES, data_url, in_base64, message, noise, png, pull_seeing, saved
from tests.support.resuming import outcome, resumed
from tests.support.scripted_server import write_config
from tests.support.server import wait_for
from tests.support.small_budgets import SMALL_BUDGETS
from tests.support.towers import CONTEXT

RED, BLUE, QUESTION = png("red"), png("blue"), "What is it?"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
RAW = "<|im_start|>user\n{}" + QUESTION + "<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("seeing"), tmp_path_factory.mktemp("sources")
    for family in FAMILIES:
        pull_seeing(sources / family, root / family, family)
    write_model(root / "blind")
    write_config(shutil.copytree(root / "idefics3", root / "untiled"), max_image_tokens=16)
    with Gateway(root, "--threads", 1) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def small(gateway):
    """It has room for two pictures' pixels, and loads a model only on demand."""
    with Gateway(gateway.root, "--load-on-demand", "--threads", 1, command=SMALL_BUDGETS) as small:
        yield small


def user(*content, **fields):
    return {"role": "user", "content": list(content), **fields}


def chat_image(data):
    return {"type": "image_url", "image_url": {"url": data, "detail": "auto"}}


def response_image(data):
    return {"type": "input_image", "image_url": data, "detail": "auto"}


def block(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


TEXT = {"type": "text", "text": QUESTION}
QUESTIONS = {
    "chat": (
        CHAT,
        "messages[0].content[0].image_url.url",
        lambda d: {"messages": [user(chat_image(d), TEXT)]},
    ),
    "responses": (
        RESPONSES,
        "input[0].content[0].image_url",
        lambda d: {"input": [user(response_image(d), TEXT)]},
    ),
    "anthropic": (
        MESSAGES,
        "messages[0].content[0].source.data",
        lambda d: {"messages": [user(block(d), TEXT)]},
    ),
    "ollama": ("/api/chat", "messages[0].images[0]", lambda d: {"messages": [user(TEXT, images=[d])]}),
    "generate": ("/api/generate", "images[0]", lambda d: {"prompt": QUESTION, "images": [d]}),
    "raw": (
        "/api/generate",
        "images[0]",
        lambda d: {"prompt": RAW.format("[img-0]"), "images": [d], "raw": True},
    ),
    "llama.cpp": (
        "/completion",
        "prompt.multimodal_data[0]",
        lambda d: {"prompt": {"prompt_string": RAW.format("<__media__>"), "multimodal_data": [d]}},
    ),
}
"""The route, the picture's field, and the body for a picture in base64."""


def fetch(gateway, route, body, model="qwen"):
    settings = {"max_tokens": 1}
    settings = {"options": settings} if route.startswith("/api") else settings
    return gateway.fetch(route, {"model": model, "stream": False, **settings, **body})


@pytest.fixture
def picture(request):
    """One that no other test sends."""
    return saved(noise((64, 48), seed=zlib.crc32(request.node.name.encode())))


def send(gateway, route, body):
    reply = fetch(gateway, route, body)
    assert reply.status == 200, reply.data


def was_read(gateway, *messages):
    """Whether the model has had these very ids and pixels, as its cache of blocks of 16 tokens shows."""
    usage = gateway.generate(model="qwen", messages=messages, max_tokens=1).done.usage
    return usage.prompt_token_count - usage.cached_token_count <= 16


@pytest.mark.parametrize("written", [data_url, in_base64])
@pytest.mark.parametrize("name", QUESTIONS)
def test_each_dialect_gives_the_model_what_grpc_does(gateway, picture, name, written):
    route, _, body = QUESTIONS[name]
    send(gateway, route, body(written(picture)))
    assert was_read(gateway, message(picture, QUESTION))


def test_another_picture_of_the_same_size_is_read_anew(gateway, picture):
    assert [was_read(gateway, message(file, QUESTION)) for file in (RED, picture, picture)][1:] == [
        False,
        True,
    ]


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize(
    ("model", "data", "complaint"),
    [
        ("qwen", in_base64(RED[:99]), "is damaged"),
        ("blind", in_base64(RED), "is an image, but blind cannot see"),
        ("qwen", "cat.png", "must be a file's bytes in base64"),
    ],
    ids=["damaged", "blind", "named"],
)
def test_a_refusal_names_the_picture_as_the_caller_wrote_it(gateway, name, model, data, complaint):
    route, field, body = QUESTIONS[name]
    reply = fetch(gateway, route, body(data), model)
    assert (reply.status, reply.complaint.startswith(f"{field} {complaint}")) == (400, True), reply.data


def test_no_address_is_fetched_and_no_path_opened(gateway, tmp_path):
    (path := tmp_path / "red.png").write_bytes(RED)
    for address in (f"{gateway.url}/health", path.as_uri(), str(path)):
        anthropics = {"type": "image", "source": {"type": "url", "url": address}}
        for route, image in ((CHAT, chat_image(address)), (MESSAGES, anthropics)):
            assert fetch(gateway, route, {"messages": [user(image)]}).complaint.endswith("fetches nothing")


@pytest.mark.parametrize("encode", [base64.encodebytes, lambda d: base64.urlsafe_b64encode(d).rstrip(b"=")])
def test_base64_may_be_as_other_tools_write_it(gateway, picture, encode):
    send(gateway, "/api/chat", QUESTIONS["ollama"][2](encode(picture).decode()))
    assert was_read(gateway, message(picture, QUESTION))


@pytest.mark.parametrize("route", [MESSAGES, RESPONSES, CHAT])
def test_a_tools_picture_reaches_the_model(gateway, picture, route):
    url, go = data_url(picture), {"role": "user", "content": "Go"}
    call = {"name": "look", "arguments": "{}"}
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [TEXT, block(in_base64(picture))]}
    output = {"type": "function_call_output", "call_id": "a", "output": [TEXT, response_image(url)]}
    called = {"role": "assistant", "tool_calls": [{"id": "a", "function": call}]}
    bodies = {
        MESSAGES: {"messages": [go, used, user(result)]},
        RESPONSES: {"input": [go, {"type": "function_call", "call_id": "a", **call}, output]},
        CHAT: {"messages": [go, called, user(TEXT, chat_image(url), role="tool", tool_call_id="a")]},
    }
    send(gateway, route, bodies[route])
    turns = [go, {"role": "assistant", "tool_calls": [{"id": "a", **call}]}]
    assert was_read(gateway, *turns, message(QUESTION, picture, role="tool", tool_call_id="a"))


def test_a_count_of_tokens_has_the_pictures(gateway):
    counted = fetch(gateway, f"{MESSAGES}/count_tokens", QUESTIONS["anthropic"][2](in_base64(RED))).json
    usage = gateway.generate(model="qwen", messages=[message(RED, QUESTION)], max_tokens=1).done.usage
    assert counted["input_tokens"] == usage.prompt_token_count


def test_a_request_of_the_size_of_a_50_megapixel_photo_is_taken(gateway, picture):
    large = picture + bytes(22 << 20)
    send(gateway, CHAT, QUESTIONS["chat"][2](data_url(large)))
    assert was_read(gateway, message(large, QUESTION))


@pytest.mark.parametrize(("model", "sees"), [("qwen", True), ("blind", False)])
def test_listings_say_whether_a_model_sees(gateway, model, sees):
    assert gateway.ask("GetModel", model=model).model.sees_images == sees
    assert gateway.ok(f"/v1/models/{model}")["lastword"]["sees_images"] == sees
    assert ("vision" in gateway.ok("/api/show", {"model": model})["capabilities"]) == sees
    assert gateway.ok(f"/props?model={model}")["modalities"]["vision"] == sees


def test_a_model_that_is_not_loaded_is_listed_as_one_that_sees(small):
    assert small.models()["gemma3"].state == models_pb2.MODEL_STATE_UNLOADED
    assert {name for name, model in small.models().items() if not model.sees_images} == {"blind"}
    assert "vision" in small.ok("/api/show", {"model": "gemma3"})["capabilities"]


def test_pixels_past_the_budget_are_refused_and_those_of_an_ended_request_are_free(small):
    assert small.refusal(model="qwen", messages=[message(RED, BLUE, RED)]).reason == "QUEUE_FULL"
    for _ in range(3):
        assert small.generate(model="qwen", messages=[message(RED, BLUE)], max_tokens=1).ids
        wait_for(lambda: not small.ask("GetLoad").running_request_count)


def test_a_template_is_applied_with_the_marker_that_a_raw_prompt_takes(gateway):
    applied = fetch(gateway, "/apply-template", QUESTIONS["chat"][2](data_url(RED))).json
    assert applied["prompt"] == RAW.format("<__media__>")


def test_anthropics_filling_of_the_cache_is_refused_in_its_own_words(gateway):
    body = QUESTIONS["anthropic"][2](in_base64(RED)) | {"max_tokens": 0}
    assert fetch(gateway, MESSAGES, body).complaint.startswith("max_tokens must be at least 1")


def test_the_processors_settings_are_in_the_fingerprint(gateway):
    assert (
        len({gateway.ask("GetModel", model=name).model.fingerprint for name in ("idefics3", "untiled")}) == 2
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_about_pictures_is_resumed_exactly_even_past_a_shift(gateway, family):
    fields = {
        "model": family,
        "messages": [message("x" * 600, RED, "or", BLUE, "y" * 99)],
        "sampling": {"temperature": 1, "seed": 7},
        "max_tokens": 560,
        "overflow": pb.OVERFLOW_SHIFT,
        "ignore_eos": True,
    }
    whole = gateway.generate(**fields)
    assert whole.started.prompt_token_count + len(whole.ids) > CONTEXT + 10
    for count in (1, 550):
        again = resumed(gateway, fields | {"cache_salt": str(count)}, whole.started, whole.ids[:count], "")
        assert outcome(again) == outcome(whole)
