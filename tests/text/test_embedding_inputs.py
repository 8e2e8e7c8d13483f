import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import processors

from lastword.core.errors import Refusal
from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.tokenizer import Tokenizer
from tests.support.encoders import word_tokenizer, write_json


@pytest.fixture
def words(tmp_path):
    word_tokenizer().save(str(tmp_path / "tokenizer.json"))
    return Tokenizer(tmp_path / "tokenizer.json")


@pytest.mark.parametrize("limit", [9, 10])
def test_pairs_are_truncated_as_the_library_truncates_them(words, limit):
    inputs, library = EmbeddingInputs(words, limit, Prompts()), word_tokenizer()
    library.enable_truncation(limit, strategy="longest_first")
    for query_length, document_length in itertools.product(range(9), repeat=2):
        query, document = " ".join("abcdefghij"[:query_length]), " ".join("jihgfedcba"[:document_length])
        [ours], theirs = inputs.pairs(query, [document], truncate=True), library.encode(query, document)
        assert (list(ours.token_ids), list(ours.type_ids)) == (theirs.ids, theirs.type_ids)
        assert len(ours) + ours.truncated_count == query_length + document_length + 3


def test_a_huge_query_is_cut_like_any_other(words):
    inputs = EmbeddingInputs(words, 8, Prompts())
    huge, long = (inputs.pairs("a b " * count, ["c"], truncate=True)[0] for count in (5000, 5))
    assert list(huge.token_ids) == list(long.token_ids)


def test_what_is_too_long_is_named(words):
    inputs = EmbeddingInputs(words, 6, Prompts())
    with pytest.raises(Refusal, match=r"texts\[700\] is 7 tokens, and the model takes 6: .* set truncate"):
        inputs.texts(["a"] * 700 + ["a b c d e"])
    with pytest.raises(Refusal, match=r"documents\[1\] and the query are 7 tokens"):
        inputs.pairs("a b", ["c", "c d"])
    with pytest.raises(Refusal, match="query is 9 tokens"):
        inputs.pairs("a " * 7, ["c"])


def test_a_text_with_no_tokens_is_refused(tokenizer):
    with pytest.raises(Refusal, match=r"texts\[1\] has no tokens"):
        EmbeddingInputs(tokenizer, 8, Prompts()).texts(["a", ""])


def test_a_prompt_goes_first_and_can_be_left_out_of_pooling(words):
    inputs = EmbeddingInputs(words, 8, Prompts({"query": "query: "}, default="j ", are_pooled=False))
    [named], [default] = inputs.texts(["a"], prompt_name="query"), inputs.texts(["a"])
    assert (tuple(named.token_ids), named.unpooled_count) == ((0, 4, 5, 6, 2), 3)
    assert (tuple(default.token_ids), default.unpooled_count) == ((0, 15, 6, 2), 2)
    with pytest.raises(Refusal, match="prompt_name is 'passage', but the model's prompts are: query"):
        inputs.texts(["a"], prompt_name="passage")


def test_threads_with_different_limits_share_a_tokenizer(words):
    def lengths(limit):
        return {
            len(text)
            for text in EmbeddingInputs(words, limit, Prompts()).texts(["a " * 30] * 50, truncate=True)
        }

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lengths, range(3, 23))) == [{limit} for limit in range(3, 23)]


def test_a_decoder_has_no_closing_token_to_keep(tokenizer):
    [text] = EmbeddingInputs(tokenizer, 3, Prompts()).texts(["one two three four five"], truncate=True)
    assert (tokenizer.decode(text.token_ids), text.truncated_count) == ("one two three", 2)


@pytest.mark.parametrize(
    "processor", [None, processors.RobertaProcessing(("</s>", 2), ("<s>", 0))], ids=["none", "roberta"]
)
def test_other_ways_to_join_a_pair_are_truncated_alike(tmp_path, processor):
    library = word_tokenizer()
    layout = json.loads(library.to_str()) | {
        "post_processor": processor and json.loads(processor.__getstate__())
    }
    write_json(tmp_path / "tokenizer.json", layout)
    library = library.from_file(str(tmp_path / "tokenizer.json"))
    library.enable_truncation(9)
    pair = ("a b c d e f", "j i h g f e d")
    [ours] = EmbeddingInputs(Tokenizer(tmp_path / "tokenizer.json"), 9, Prompts()).pairs(
        pair[0], pair[1:], truncate=True
    )
    assert list(ours.token_ids) == library.encode(*pair).ids
