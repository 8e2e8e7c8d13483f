"""Pictures in prompts: where their tokens go, and what is left of them when a prompt is cut."""

import dataclasses
import itertools
import random

import pytest

from lastword.core import limits
from lastword.core.errors import ModelError, Reason, Refusal
from lastword.images import processor
from lastword.images.files import read_header
from lastword.images.processors import read_image_processor
from lastword.requests.generate import validate
from lastword.requests.tokenize import tokenize
from lastword.text.chat_template import ChatTemplate
from lastword.v1 import inference_pb2 as pb
from tests.support.chats import QWEN
from tests.support.pictures import (
    FAMILIES,
    drawn,
    message,
    png,
    png_claiming,
    saved,
    seeing_files,
    write_files,
)

RED, GREEN, BLUE = map(png, ("red", "green", "blue"))
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "name": "look"}, {"id": "b", "name": "look"}]}


def ask(model, *messages, key=b"", **fields):
    return validate(pb.GenerateRequest(messages=messages, **fields), model, key)


def digests(request):
    return [tile.digest for tile in request.images]


def digests_of(model, *files):
    return [digest for file in files for digest in digests(ask(model, message(file)))]


def assert_tiles_are_the_image_tokens(request, model):
    places = [at for at, each in enumerate(request.prompt) if each == model.image_processor.image_id]
    assert places == [at for tile in request.images for at in range(tile.start, tile.end)]


def with_template(model, source):
    return dataclasses.replace(model, chat_template=ChatTemplate(source, {}, model.tokenizer))


@pytest.fixture
def decodes(monkeypatch):
    """The files that have been decoded."""
    files = []

    def decode(file, *arguments, original=processor.decode):
        files.append(file.data)
        return original(file, *arguments)

    monkeypatch.setattr(processor, "decode", decode)
    return files


@pytest.mark.parametrize(
    ("family", "expected", "shapes"),
    [
        (
            "idefics3",
            "a <E><row_1_col_1>####<E><row_1_col_2>####\n\n<E><global-img>####<E> b",
            [(32, 32, 3)] * 3,
        ),
        ("gemma3", "a\n\n<start_of_image>######<end_of_image>\n\nb", [(48, 64, 3)]),
        ("qwen", "a <|vision_start|>############<|vision_end|> b", [(32, 96, 3)]),
    ],
)
def test_a_picture_has_its_familys_tokens(seeing, family, expected, shapes):
    model = seeing(family)
    request = ask(model, message("a ", png(size=(100, 30)), " b"))
    text = model.tokenizer.decode(request.prompt).replace(model.image_processor.image_token, "#")
    assert f"user\n{expected}<|im_end|>" in text.replace("fake_token_around_image", "E")
    assert [tile.pixels.shape for tile in request.images] == shapes
    assert_tiles_are_the_image_tokens(request, model)


def test_texts_in_parts_are_their_content(seeing):
    blind = dataclasses.replace(seeing("qwen"), image_processor=None)
    turns = [("user", "Hel", "lo"), ("assistant", "Wor", "ld")]
    whole = [{"role": role, "content": "".join(texts)} for role, *texts in turns]
    parted = [message(*texts, role=role) for role, *texts in turns]
    assert (
        ask(blind, *parted, continue_final_message=True).prompt
        == ask(blind, *whole, continue_final_message=True).prompt
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_no_text_becomes_an_image_token(seeing, family):
    model = seeing(family)
    spelt, slot = "".join(FAMILIES[family].tokens), model.image_processor.slot
    tools = [{"name": "look", "description": spelt}]
    request = ask(model, message(spelt, slot[:3], slot[3:], RED, spelt, name=spelt), tools=tools)
    assert digests(request) == digests_of(model, RED)
    assert_tiles_are_the_image_tokens(request, model)
    assert model.image_processor.image_id not in ask(model, message(spelt)).prompt


@pytest.mark.parametrize("template", [None, QWEN], ids=["with parts", "only strings"])
@pytest.mark.parametrize("family", FAMILIES)
def test_pictures_of_any_role_reach_the_prompt_in_its_order(seeing, family, template):
    model = with_template(seeing(family), template) if template else seeing(family)
    white, black = png("white"), png("black")
    request = ask(
        model,
        message("Be brief.", white, role="system"),
        message(RED, "What is this?"),
        CALL,
        message(BLUE, role="tool", tool_call_id="b"),
        message("Taken", GREEN, role="tool", tool_call_id="a"),
        message(black, "And this", role="assistant"),
        continue_final_message=True,
    )
    assert digests(request) == digests_of(model, white, RED, GREEN, BLUE, black)
    assert_tiles_are_the_image_tokens(request, model)


def test_a_template_that_repeats_a_picture_is_refused(seeing):
    model = with_template(seeing("qwen"), FAMILIES["qwen"].template * 2)
    with pytest.raises(Refusal, match="would show 2 images in place of 1"):
        ask(model, message(RED))


def test_a_picture_in_the_middle_of_a_long_text_is_found(seeing):
    model, words = seeing("qwen"), "word " * 8_000
    request = ask(model, message(words, RED, words), overflow=pb.OVERFLOW_TRUNCATE, max_input_tokens=50_000)
    assert digests(request) == digests_of(model, RED)
    assert_tiles_are_the_image_tokens(request, model)


def test_a_files_bytes_do_not_count_as_text(seeing):
    assert ask(seeing("qwen"), message(RED + bytes(4 << 20))).images


@pytest.mark.parametrize("family", FAMILIES)
def test_a_raw_prompt_takes_pictures_and_ties_none_to_a_spelt_token(seeing, family):
    model = seeing(family)
    parts = [{"text": model.image_processor.image_token}, {"image": {"data": RED}}, {"text": "It is"}]
    request = ask(model, parts=parts)
    assert digests(request) == digests_of(model, RED)
    assert_tiles_are_the_image_tokens(dataclasses.replace(request, prompt=(0, *request.prompt[1:])), model)


def test_tokenize_gives_the_ids_that_generate_runs_and_decodes_nothing(seeing, decodes):
    model, messages = seeing("idefics3"), [message(png("navy"), "or", png("teal", (20, 90)))]
    token_ids = tokenize(pb.TokenizeRequest(messages=messages), model).token_ids
    assert not decodes
    assert tuple(token_ids) == ask(model, *messages).prompt


def test_a_picture_is_decoded_once_for_each_key(seeing, decodes):
    model, file = seeing("idefics3"), png("orange")
    first, second = (ask(model, message(file, question)) for question in ("What?", "Why?"))
    assert (decodes, digests(first)) == ([file], digests(second))
    ask(model, message(file), key=b"another")
    assert decodes == [file, file]


def test_a_digest_is_of_the_pixels_and_their_shape(seeing):
    model = seeing("qwen")
    assert digests_of(model, RED) == digests_of(model, saved(drawn(), "WEBP", lossless=True))
    blanks = [saved(drawn().resize(size).point(lambda _: 0)) for size in ((64, 32), (32, 64))]
    assert len({*digests_of(model, RED, BLUE, *blanks)}) == 4


def test_pixels_are_admitted_before_they_are_decoded(seeing, decodes):
    def hold(key, size):
        raise Refusal(Reason.QUEUE_FULL, f"{key} {size}")

    with pytest.raises(Refusal, match=f"b'key' {2 * 64 * 48 * 3}"):
        validate(pb.GenerateRequest(messages=[message(RED, BLUE)]), seeing("gemma3"), b"key", hold)
    assert not decodes


def test_only_the_pictures_that_stay_are_decoded(seeing, decodes):
    model, old, new = seeing("qwen"), png("pink"), png("purple")
    turns = [message(old), {"role": "assistant", "content": "Pink"}, message(new)]
    request = ask(model, *turns, overflow=pb.OVERFLOW_DROP_MESSAGES, max_input_tokens=50)
    assert (request.dropped_message_count, decodes) == (2, [new])
    assert_tiles_are_the_image_tokens(request, model)


@pytest.mark.parametrize("family", FAMILIES)
def test_truncation_keeps_or_cuts_each_picture_whole(seeing, family):
    model, chance = seeing(family), random.Random(0)
    turns = [message("a b", RED, "c", role="system"), message(GREEN, BLUE, "d e f")]
    whole, own_ids = ask(model, *turns), set(map(model.tokenizer.token_id, FAMILIES[family].tokens))
    each = [digests_of(model, file) for file in (RED, GREEN, BLUE)]
    choices = {
        sum(map(tuple, some), ()) for count in range(4) for some in itertools.combinations(each, count)
    }
    for longest in range(2, len(whole.prompt) + 1):
        kept = chance.choice([None, chance.randrange(longest)])
        request = ask(model, *turns, overflow=pb.OVERFLOW_SHIFT, max_input_tokens=longest, keep_tokens=kept)
        assert len(whole.prompt) - request.truncated_count == len(request.prompt) <= longest
        assert tuple(digests(request)) in choices
        own_count, all_count = (sum(one in own_ids for one in r.prompt) for r in (request, whole))
        assert own_count * len(whole.images) == all_count * len(request.images)
        assert all(tile.end < min(request.shift_after + 1, len(request.prompt)) for tile in request.images)
        assert_tiles_are_the_image_tokens(request, model)


@pytest.mark.parametrize(
    ("messages", "fields", "complaint"),
    [
        ([message("a", b"GIF89a")], {}, r"messages\[0].parts\[1].image is damaged"),
        ([message(png_claiming(600, 400))], {}, r"messages\[0].parts\[0].image is damaged"),
        ([message(png_claiming(4020, 20))], {}, "over 200 times as long as it is wide"),
        ([message(RED, content="a")], {}, "parts cannot be set together with content"),
        ([{"role": "user", "parts": [{}]}], {}, r"parts\[0] needs text or image"),
        ([message(b"")] * (limits.IMAGES + 1), {}, "may hold at most 128 images, not 129"),
        ([], {"parts": [{"image": {}}] * (limits.IMAGES + 1)}, "may hold at most 128 images, not 129"),
        ([message(*[png_claiming(4000, 4000)] * 25)], {}, "comes to 102,4.. tokens, which leaves no room"),
        ([message(RED)], {"prompt_logprobs": 0}, "prompt_logprobs cannot be used with images"),
    ],
)
def test_a_refusal_names_its_cause(seeing, messages, fields, complaint):
    with pytest.raises(Refusal, match=complaint):
        ask(seeing("qwen"), *messages, **fields)


def test_a_prompts_pixels_are_limited(seeing, monkeypatch):
    monkeypatch.setattr(limits, "PIXEL_BYTES_PER_REQUEST", 10_000)
    with pytest.raises(Refusal, match=r"parts\[1].image is one too many"):
        ask(seeing("qwen"), message(RED, BLUE))


def test_a_model_that_cannot_see_refuses_a_picture(seeing):
    with pytest.raises(Refusal, match="is an image, but model cannot see") as refused:
        ask(dataclasses.replace(seeing("qwen"), image_processor=None), message(RED))
    assert refused.value.reason is Reason.UNSUPPORTED_BY_MODEL


def test_a_tools_bad_picture_becomes_a_note_so_that_the_conversation_can_go_on(seeing):
    model = seeing("qwen")
    request = ask(model, message("Look"), CALL, message("Taken", b"BM", RED, role="tool", tool_call_id="a"))
    assert "Taken\n[The image here is left out, since it is not a PNG" in model.tokenizer.decode(
        request.prompt
    )
    assert digests(request) == digests_of(model, RED)


def test_settings_may_be_nested_as_transformers_5_saves_them(seeing, tmp_path):
    model, family = seeing("idefics3"), FAMILIES["idefics3"]
    write_files(tmp_path, {"processor_config.json": family.processor | {"image_processor": family.images}})
    assert read_image_processor(tmp_path, model.tokenizer).settings == model.image_processor.settings


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"image_processor_type": "CLIPImageProcessor"}, "CLIPImageProcessor.*implements only Idefics3"),
        (FAMILIES["qwen"].images | {"do_resize": False}, "sets do_resize to false"),
        (FAMILIES["gemma3"].images, "has no special token <start_of_image>"),
    ],
)
def test_a_processor_that_cannot_be_followed_fails_the_load(seeing, tmp_path, settings, complaint):
    write_files(tmp_path, {"preprocessor_config.json": settings})
    with pytest.raises(ModelError, match=complaint):
        read_image_processor(tmp_path, seeing("qwen").tokenizer)


@pytest.mark.parametrize(
    ("family", "most", "expected"),
    [("idefics3", 4, 4), ("idefics3", 19, 4), ("idefics3", 20, 20), ("qwen", 1, 1), ("qwen", 5000, 4900)],
)
def test_a_limit_on_tokens_scales_a_picture_down(seeing, tmp_path, family, most, expected):
    images = read_image_processor(write_files(tmp_path, seeing_files(family)), seeing(family).tokenizer)
    images.limit_tokens(most)
    layout = images.layout(read_header("it", png_claiming(3000, 3000)))
    assert layout.tile_count * layout.tile_tokens == expected


def test_a_limit_below_one_tile_fails_the_load(seeing):
    with pytest.raises(ModelError, match="max_image_tokens must be at least 6"):
        seeing("gemma3").image_processor.limit_tokens(5)
