import ctypes
import gc

import pytest

from lastword.core.errors import ModelError, Refusal
from lastword.text.stitching import with_offsets
from lastword.text.tokenizer import Tokenizer
from tests.support.smollm import HELLO, OWL, VOCABULARY, WORLD, smollm_file
from tests.support.tiny import sentencepiece


def saved(library, folder):
    library.save(str(folder / "tokenizer.json"))
    return Tokenizer(folder / "tokenizer.json")


def test_offsets_are_bytes_even_within_a_character(tokenizer):
    tokens = list(with_offsets(tokenizer, "Hello world🦉"))
    assert [(start, end) for _, start, end in tokens[:2]] == [(0, 5), (5, 11)]
    assert [token_id for token_id, _, _ in tokens[:2]] == [HELLO, WORLD]
    assert all("Hello world🦉".encode()[start:end] == tokenizer.token_bytes(i) for i, start, end in tokens)
    assert tokens[-1][2] == 15


def test_an_added_bos_covers_no_bytes_and_an_added_space_none_of_its_own(tmp_path):
    tokens = with_offsets(saved(sentencepiece(), tmp_path), "the É")
    assert [(start, end) for _, start, end in tokens] == [(0, 0), (0, 3), (3, 4), (4, 5), (5, 6)]


def test_token_bytes_may_be_part_of_a_character_or_nothing(tokenizer):
    assert [tokenizer.token_bytes(token_id) for token_id in OWL] == [b"\xf0", b"\x9f", b"\xa6", b"\x89"]
    assert tokenizer.token_bytes(VOCABULARY + 5) == b""


def test_a_file_that_pads_and_truncates_does_neither(tmp_path):
    library = sentencepiece()
    library.enable_padding(length=8)
    library.enable_truncation(8)
    tokenizer = saved(library, tmp_path)
    assert [len(tokenizer.encode("a" * n, add_special_tokens=False)) for n in (1, 20)] == [2, 21]


def test_a_control_token_that_cannot_be_kept_as_text_is_refused(tmp_path):
    library = sentencepiece()
    library.add_special_tokens(["§"])
    with pytest.raises(Refusal, match="cannot keep as text"):
        saved(library, tmp_path).as_plain_text("see § 4")


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(ModelError, match="save_pretrained"):
        Tokenizer(tmp_path / "tokenizer.json")
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(ModelError, match="is not a tokenizer"):
        Tokenizer(tmp_path / "tokenizer.json")


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="it asks glibc")
def test_a_tokenizer_that_is_dropped_leaves_no_words_behind():
    class Heap(ctypes.Structure):
        _fields_ = (
            ("before", ctypes.c_size_t * 7),
            ("in_use", ctypes.c_size_t),
            ("after", ctypes.c_size_t * 2),
        )

    describe_heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))
    words = " ".join(
        f"{number:x}".translate(str.maketrans("0123456789", "ghijklmnop")) for number in range(10_000)
    )

    def bytes_after(loads):
        for _ in range(loads):
            Tokenizer(smollm_file("tokenizer.json")).encode(words, add_special_tokens=False)
        gc.collect()
        return describe_heap().in_use

    before = bytes_after(1)
    assert bytes_after(8) - before < 2_000_000  # with the library's cache, each load keeps over 1 MB
