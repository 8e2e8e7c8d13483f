"""Words' places, with a real WordPiece tokenizer. tests/interop compares other kinds with transformers."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.long_texts import WHOLE_CHARACTERS
from lastword.text.tokenizer import Tokenizer
from tests.support.encoders import MINILM


@pytest.fixture(scope="module")
def inputs():
    return EmbeddingInputs(Tokenizer(Path(hf_hub_download(MINILM, "tokenizer.json"))), 16, Prompts())


def words_of(inputs, text):
    [encoded] = inputs.texts_with_words([text], truncate=True)
    return [text.encode()[start:end].decode() for _, start, end in np.reshape(encoded.words, (-1, 3))]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", []),
        ("🦉 Zürich,北京\tжил!", ["🦉", "Zürich", ",", "北", "京", "жил", "!"]),
        ("in 서울 unbelievably", ["in", "서울", "unbelievably"]),
        ("to Ber\u00adlin with Mu\u0308ller", ["to", "Ber\u00adlin", "with", "Mu\u0308ller"]),
        ("Jose\u0301 नहीं", ["Jose\u0301", "नहीं"]),
    ],
)
def test_words_are_whole_in_any_script(inputs, text, words):
    assert words_of(inputs, text) == words


@pytest.mark.parametrize("gap", [" ", " " * 2 * WHOLE_CHARACTERS], ids=["near", "far"])
def test_a_long_text_has_the_words_that_were_kept(inputs, gap):
    assert words_of(inputs, f"é{gap}" + "café " * WHOLE_CHARACTERS) == ["é", *["café"] * 13]
