"""tests/interop checks the same ids on more tokenizers and texts."""

import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from lastword.core.errors import Refusal
from lastword.text import stitching
from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.long_texts import Ends
from lastword.text.tokenizer import Tokenizer
from tests.support.encoders import RERANKER
from tests.support.long_texts import check_ends
from tests.support.smollm import PROSE, SMOLLM
from tests.support.tiny import sentencepiece

HUB = {"byte-level BPE": SMOLLM, "WordPiece": RERANKER, "Unigram": "google/flan-t5-small"}
MEBIBYTE = 1 << 20


@pytest.fixture(scope="module", params=[*HUB, "BPE with no words"])
def path(request, tmp_path_factory):
    if request.param in HUB:
        return Path(hf_hub_download(HUB[request.param], "tokenizer.json"))
    sentencepiece().save(str(path := tmp_path_factory.mktemp("sentencepiece") / "tokenizer.json"))
    return path


class Counting(Tokenizer):
    characters = most = 0

    def _encoding(self, characters):
        self.characters += characters
        self.most = max(self.most, characters)
        return super()._encoding(characters)


def test_the_ends_are_those_of_the_whole_text(path, monkeypatch):
    assert check_ends(path, monkeypatch, range(6)) > 0.2


@pytest.mark.parametrize("seed", range(4))
def test_one_endless_word_starts_as_the_whole_does(path, seed):
    rng, tokenizer = random.Random(seed), Tokenizer(path)
    text = "".join(rng.choices([["a"], ["1,", "11"], "etaoin", "01"][seed], k=70_001))
    assert Ends(99).encode(tokenizer, text)[:99] == tokenizer.encode(text, add_special_tokens=False)[:99]


def test_a_text_that_is_cut_or_refused_is_hardly_read(path):
    tokenizer = Counting(path)
    inputs = EmbeddingInputs(tokenizer, 256, Prompts())
    for unit in ("1,", PROSE, "猫头鹰, "):
        text, tokenizer.characters = unit * (MEBIBYTE // len(unit)), 0
        [cut] = inputs.texts([text], truncate=True)
        [pair] = inputs.pairs("a", [text], truncate=True)
        with pytest.raises(Refusal, match=r"texts\[0\] is about [\d,]+ tokens"):
            inputs.texts([text])
        assert len(cut) == len(pair) == 256
        assert tokenizer.characters < MEBIBYTE / 5


@pytest.mark.parametrize("unit", ["1234567890", "1,", PROSE], ids=["digits", "commas", "prose"])
def test_a_prompt_that_loses_its_middle_is_read_only_at_its_ends(unit):
    tokenizer, text = (
        Counting(Path(hf_hub_download(SMOLLM, "tokenizer.json"))),
        unit * (MEBIBYTE // len(unit)),
    )
    ids = Ends(512, 512).encode(tokenizer, text)
    assert tokenizer.characters < MEBIBYTE / 20
    assert len(ids) == pytest.approx(
        len(tokenizer.encode(unit, add_special_tokens=False)) * (MEBIBYTE // len(unit)), rel=0.2
    )


def test_a_text_that_is_wanted_whole_is_tokenized_in_parts_with_the_same_offsets(monkeypatch):
    tokenizer, text = Counting(Path(hf_hub_download(RERANKER, "tokenizer.json"))), f"{PROSE} É猫" * 20
    whole = list(stitching.with_offsets(tokenizer, text))
    monkeypatch.setattr(stitching, "WINDOW_CHARACTERS", 3000)
    tokenizer.most = 0
    assert list(stitching.with_offsets(tokenizer, text)) == whole
    assert tokenizer.most == 3000


def test_a_query_is_tokenized_once(path):
    tokenizer, query = Counting(path), (PROSE * 9)[:9000]
    pairs = EmbeddingInputs(tokenizer, 512, Prompts()).pairs(query, ["a"] * 1640, truncate=True)
    assert [len(pair) for pair in pairs] == [512] * 1640
    assert tokenizer.characters == len(query) + 1640
