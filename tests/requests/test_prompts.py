"""What a prompt keeps when it must be cut, which a stream does not show."""

import pytest

from lastword.requests.prompts import read_prompt
from lastword.text.tokenizer import Tokenizer
from lastword.v1 import inference_pb2 as pb
from tests.support.answers import model_of
from tests.support.chats import SMOLLM
from tests.support.smollm import IM_START
from tests.support.tiny import sentencepiece


def fitted(model, max_tokens=10, **fields):
    prompt = read_prompt(pb.GenerateRequest(**fields), [], max_tokens, model)
    return prompt, model.tokenizer.decode(prompt.token_ids)


def turns(count, answer="Answer"):
    messages = [{"role": "system", "content": "Be brief."}]
    for turn in range(count):
        messages.append({"role": "user", "content": f"Question {turn}"})
        messages.append({"role": "assistant", "content": f"{answer} {turn}"})
    return [*messages, {"role": "user", "content": "Last"}]


def test_the_fewest_turns_are_dropped_and_a_search_finds_them(tokenizer, monkeypatch):
    model, renderings = model_of(tokenizer, SMOLLM, 100), []
    render = model.chat_template.render
    monkeypatch.setattr(model.chat_template, "render", lambda *given: renderings.append(1) or render(*given))
    prompt, text = fitted(model, messages=turns(200), overflow="OVERFLOW_DROP_MESSAGES")
    assert len(renderings) < 35
    assert text.startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nQuestion 197<")
    assert prompt.dropped_message_count == 2 * 197
    one_more = turns(200)[:1] + turns(200)[1 + 2 * 196 :]
    assert (
        len(prompt.token_ids)
        <= 90
        < len(fitted(model_of(tokenizer, SMOLLM, 999), messages=one_more)[0].token_ids)
    )


def test_a_history_above_the_limit_on_bytes_is_dropped_too(tokenizer):
    messages = turns(3, "word " * 300_000)
    prompt, text = fitted(
        model_of(tokenizer, SMOLLM, 100), messages=messages, overflow="OVERFLOW_DROP_MESSAGES"
    )
    assert (prompt.dropped_message_count, "Last" in text) == (6, True)


@pytest.mark.parametrize("context", range(40, 160, 6))
def test_a_call_is_never_parted_from_its_result_and_every_system_message_stays(tokenizer, context):
    messages = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "tool_calls": [{"name": "clock"}]},
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hurry."},
        {"role": "tool", "content": "noon"},
        {"role": "assistant", "content": "At twelve."},
        {"role": "user", "content": "Last"},
    ]
    _, text = fitted(
        model_of(tokenizer, SMOLLM, context), messages=messages, overflow="OVERFLOW_DROP_MESSAGES"
    )
    assert ("clock" in text) == ("noon" in text) == ("When?" in text)
    assert "Be brief." in text


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"prompt": "a b c d e f g h i j"}, " e f g h i j"),
        ({"prompt": "a b c d e f g h i j", "keep_tokens": 2}, "a b g h i j"),
        ({"prompt": "<|im_start|>a b c d e f g h i j"}, "<|im_start|> f g h i j"),
        ({"prompt": "a b c", "keep_tokens": 5}, "a b c"),
    ],
)
def test_truncating_keeps_the_first_tokens_and_the_end(tokenizer, fields, expected):
    assert fitted(model_of(tokenizer, SMOLLM, 8), 2, overflow="OVERFLOW_TRUNCATE", **fields)[1] == expected


def test_truncating_a_conversation_keeps_its_system_message(tokenizer):
    prompt, text = fitted(model_of(tokenizer, SMOLLM, 60), messages=turns(20), overflow="OVERFLOW_SHIFT")
    kept = tokenizer.decode(prompt.token_ids[: prompt.shift_after])
    assert kept == "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n"
    assert text.endswith("Last<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"prompt": "a", "suffix": "b"}, "<s><fim_prefix> a<fim_suffix> b<fim_middle>"),
        ({"suffix": "b"}, "<s><fim_prefix><fim_suffix> b<fim_middle>"),
        ({"prompt": "a", "suffix": ""}, "<s><fim_prefix> a<fim_suffix><fim_middle>"),
        (
            {"prompt": "abcdefgijk", "suffix": "lmnopqrs", "overflow": "OVERFLOW_TRUNCATE"},
            "<s><fim_prefix>ijk<fim_suffix> lm<fim_middle>",
        ),
    ],
)
def test_a_suffix_goes_between_the_models_markers(tmp_path, fields, expected):
    library = sentencepiece()
    library.add_special_tokens(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"])
    library.save(str(tmp_path / "tokenizer.json"))
    assert fitted(model_of(Tokenizer(tmp_path / "tokenizer.json"), SMOLLM, 12), 2, **fields)[1] == expected


@pytest.mark.parametrize("effort", ["", "none"])
@pytest.mark.parametrize("overflow", [None, "OVERFLOW_TRUNCATE", "OVERFLOW_DROP_MESSAGES"])
@pytest.mark.parametrize("opening", ["", "<think>\n", "{{ '<think></think>' if enable_thinking is false }}"])
def test_the_stable_tokens_end_just_before_the_generation_prompt(tokenizer, opening, overflow, effort):
    model = model_of(tokenizer, SMOLLM + opening, 100 if overflow else 999)
    prompt, _ = fitted(model, messages=turns(20), overflow=overflow, reasoning_effort=effort)
    start = max(index for index, token_id in enumerate(prompt.token_ids) if token_id == IM_START)
    assert start - 16 < prompt.stable_tokens <= start
    assert fitted(model, prompt="Hi")[0].stable_tokens is None
