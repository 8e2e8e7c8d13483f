"""The files beside tokenizer.json. tests/interop compares the same kinds of edit with transformers."""

import json

import pytest
import tokenizers

from lastword.core.errors import ModelError
from lastword.text.tokenizer import Tokenizer
from tests.support.encoders import write_bert, write_json
from tests.support.smollm import smollm_file
from tests.support.tiny import sentencepiece
from tests.support.versions import loaded, pulled

LLAMA = {"tokenizer_class": "LlamaTokenizer"}
BOS, EOS, THE, NEW = 1, 2, 293, 298


def tokenizer_with(folder, library, config, **files):
    library.save(str(folder / "tokenizer.json"))
    for name, content in {"tokenizer_config": config, **files}.items():
        write_json(folder / f"{name}.json", content)
    return Tokenizer(folder / "tokenizer.json")


def ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=True)


def streamed(tokenizer, token_ids):
    return b"".join(map(tokenizer.token_bytes, token_ids)).decode()


def test_added_runs_of_the_space_mark_are_spaces(tmp_path):
    library = sentencepiece()
    library.add_tokens([tokenizers.AddedToken("▁▁▁▁", normalized=False)])
    tokenizer = tokenizer_with(tmp_path, library, {})
    assert streamed(tokenizer, [*ids(tokenizer, "f:\n")[1:], NEW, THE]) == " f:\n     the"
    assert tokenizer.respelt_ids == [NEW]


def test_gemmas_class_adds_a_bos_that_its_files_do_not_mention(tmp_path):
    library, config = sentencepiece(), {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>"}
    library.post_processor = None
    assert ids(tokenizer_with(tmp_path, library, config), "the") == [BOS, THE]
    assert ids(tokenizer_with(tmp_path, library, config | {"add_bos_token": False}), "the") == [THE]


def test_a_token_that_only_looks_like_a_byte_is_its_text(tmp_path):
    library = sentencepiece()
    library.decoder = tokenizers.decoders.Metaspace()
    assert streamed(tokenizer_with(tmp_path, library, {}), [3 + 0x41, THE]) == "<0x41> the"


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({"added_tokens_decoder": {str(NEW): {"content": "<|end|>", "special": True}}}, {}),
        ({"additional_special_tokens": ["<|end|>"]}, {}),
        ({"extra_special_tokens": ["<|end|>"]}, {}),
        ({"extra_special_tokens": {"end_token": "<|end|>"}}, {}),
        ({"eos_token": {"__type": "AddedToken", "content": "<|end|>", "normalized": False}}, {}),
        ({}, {"special_tokens_map": {"eos_token": "<|end|>"}, "added_tokens": {"<|end|>": NEW}}),
    ],
)
def test_a_marker_that_tokenizer_json_lacks_is_one_control_token(tmp_path, config, files):
    tokenizer = tokenizer_with(tmp_path, sentencepiece(), config, **files)
    assert (ids(tokenizer, "the<|end|>"), tokenizer.is_control(NEW)) == ([BOS, THE, NEW], True)
    assert NEW not in ids(tokenizer, tokenizer.as_plain_text("the<|end|>"))


def test_a_padding_character_and_a_stray_name_stay_text(tmp_path):
    tokenizer = tokenizer_with(tmp_path, sentencepiece(), {"pad_token": ".", "fill_token": "<fill>"})
    assert (tokenizer.edits, tokenizer.as_plain_text("<fill>.")) == ({}, "<fill>.")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (LLAMA | {"add_bos_token": True, "add_eos_token": False}, [BOS, THE]),
        (LLAMA | {"add_eos_token": True}, [BOS, THE, EOS]),
        (LLAMA | {"add_bos_token": False}, [THE]),
        ({"add_eos_token": True, "eos_token": "</s>"}, [BOS, THE, EOS]),
        ({"add_bos_token": False, "tokenizer_class": "PreTrainedTokenizerFast"}, [BOS, THE]),
        (LLAMA | {"add_prefix_space": False}, [BOS, 279, 292]),
    ],
)
def test_what_goes_around_a_text(tmp_path, config, expected):
    tokenizer = tokenizer_with(tmp_path, sentencepiece(), config)
    assert ids(tokenizer, "the") == expected
    assert tokenizer.leading_ids == [BOS] * (BOS in expected)
    assert bool(tokenizer.edits) == (expected != [BOS, THE])


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({}, "cafe"),
        ({"strip_accents": True}, "cafe"),
        ({"strip_accents": False}, "café"),
        ({"do_lower_case": False, "tokenizer_class": "BertTokenizer"}, "Café"),
        ({"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}, "cafe"),
    ],
)
def test_case_and_accents(tmp_path, config, word):
    words = {"cafe": 0, "café": 1, "Café": 2}
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece(words, unk_token="cafe"))
    library.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer = tokenizer_with(tmp_path, library, config)
    assert (ids(tokenizer, "Café"), bool(tokenizer.edits)) == ([words[word]], word != "cafe")


def test_dropout_is_for_training(tmp_path, tokenizer):
    written = json.loads(smollm_file("tokenizer.json").read_text())
    written["model"]["dropout"] = 0.5
    write_json(tmp_path / "tokenizer.json", written)
    text = "Owls sleep through the afternoon. " * 20
    assert ids(Tokenizer(tmp_path / "tokenizer.json"), text) == ids(tokenizer, text)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"add_eos_token": "yes"}, 'add_eos_token to "yes", but it must be true or false'),
        ({"added_tokens_decoder": {"a": {"content": "b"}}}, "must have ids for its keys"),
        ({"added_tokens_decoder": {"7": {}}}, "does not set added_tokens_decoder.7.content"),
        ({"additional_special_tokens": [7]}, "additional_special_tokens"),
        ({"fast_tokenizer_files": ["tokenizer.4.0.json"]}, "fast_tokenizer_files"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(tmp_path, config, named):
    with pytest.raises(ModelError, match=named):
        tokenizer_with(tmp_path, sentencepiece(), config)


@pytest.mark.parametrize(("names", "types"), [(["input_ids"], (0,) * 5), (None, (0, 0, 0, 1, 1))])
def test_a_reranker_gets_token_types_only_if_its_tokenizer_passes_them(tmp_path, names, types):
    files = {"tokenizer_config.json": {"model_input_names": names}}
    model = loaded(pulled(tmp_path / "model", files, write_bert, cross=True))
    assert tuple(model.inputs.pairs("a", ["b"])[0].type_ids) == types


def test_a_file_that_the_fingerprint_does_not_hash_still_changes_it(tmp_path):
    plain, marked = (
        pulled(tmp_path / "plain"),
        pulled(tmp_path / "marked", {"added_tokens.json": {"<a>": NEW}}),
    )
    assert loaded(plain).fingerprint != loaded(marked).fingerprint
