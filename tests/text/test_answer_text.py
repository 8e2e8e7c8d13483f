import random
import sys

import pytest
import tokenizers

from lastword.text.answer import AnswerText
from lastword.text.tokenizer import Tokenizer
from tests.support.smollm import OWL, VOCABULARY, smollm_file
from tests.support.tiny import sentencepiece


def streamed(pieces, stops=()):
    """The texts sent for each piece until a stop, then whatever was held."""
    text, sent = AnswerText(stops), []
    for piece in pieces:
        if text.stop_string is None:
            sent.append(text.add(piece))
    return [*sent, text.held], text.stop_string


def test_text_goes_out_as_soon_as_it_cannot_be_a_stop():
    assert streamed([b"a wo", b"r", b"k w"], ["world"]) == (["a ", "", "work ", "w"], None)


def test_a_stop_is_found_where_a_false_start_overlaps_it():
    assert streamed([b"aa", b"a", b"b!"], ["aab"]) == (["", "a", "", ""], "aab")


@pytest.mark.parametrize("seed", range(5))
def test_streaming_cuts_where_a_search_of_the_whole_text_does(seed):
    rng = random.Random(seed)
    for _ in range(400):
        stops = ["".join(rng.choices("abé🦉", k=rng.randint(1, 4))) for _ in range(rng.choice([0, 1, 3, 9]))]
        data = "".join(rng.choices("abé🦉", k=rng.randint(0, 12))).encode()
        ends = [*sorted(rng.choices(range(len(data) + 1), k=rng.randint(0, 9))), len(data)]

        expected = data.decode(), None
        for end in ends:
            seen = data[:end].decode(errors="ignore")
            if matches := sorted((seen.find(stop), len(stop), stop) for stop in stops if stop in seen):
                expected = seen[: matches[0][0]], matches[0][2]
                break
        sent, stop = streamed([data[a:b] for a, b in zip([0, *ends], ends, strict=False)], stops)
        assert ("".join(sent), stop) == expected


@pytest.mark.parametrize("seed", range(3))
def test_exactly_what_may_become_a_stop_is_held_whether_it_was_added_or_skipped(seed):
    rng = random.Random(seed)
    for _ in range(300):
        stops = ["".join(rng.choices("ab🦉", k=rng.randint(3, 8))) for _ in range(rng.randint(1, 9))]
        text, whole = AnswerText(stops), ""
        for _ in range(15):
            text.add((piece := "".join(rng.choices("ab🦉", k=2))).encode())
            if text.stop_string:
                break
            whole += piece
            ends = (whole[start:] for start in range(len(whole) + 1))
            resumed = AnswerText(stops)
            resumed.skip(whole.encode())
            assert text.held == resumed.held == next(e for e in ends if any(s.startswith(e) for s in stops))


@pytest.mark.parametrize("shape", ["{a}{a}{n:03}", "{a}{n:03}{a}", "{n:03}{a}{a}"])
def test_the_work_of_a_token_does_not_grow_with_stops_that_nearly_match(shape):
    def lines_run(count, length):
        text = AnswerText([shape.format(a="a" * length, n=n) for n in range(count)])
        text.add(b"a" * 2000)
        lines, tracer = [], sys.gettrace()
        sys.settrace(trace := lambda *event: lines.append(event[1]) or trace)
        text.add(b"aaaa")
        sys.settrace(tracer)
        return len(lines)

    assert 0 < lines_run(256, 510) == lines_run(1, 5)


@pytest.mark.parametrize("seed", range(5))
def test_streamed_text_equals_the_librarys_one_shot_decoding(tokenizer, seed):
    library, rng = tokenizers.Tokenizer.from_file(str(smollm_file("tokenizer.json"))), random.Random(seed)
    for _ in range(400):
        # Low ids are control tokens and single bytes, which make broken characters.
        ids = [
            rng.choice([rng.randrange(VOCABULARY), rng.randrange(260), *OWL])
            for _ in range(rng.randint(0, 12))
        ]
        sent, _ = streamed(map(tokenizer.token_bytes, ids))
        assert "".join(sent) == tokenizer.decode(ids) == library.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("metaspace", [False, True])
def test_with_sentencepiece_prompt_and_deltas_make_the_whole_decoding(tmp_path, metaspace):
    library, rng = sentencepiece(metaspace=metaspace), random.Random(0)
    library.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer(tmp_path / "tokenizer.json")
    for _ in range(300):
        text = "".join(rng.choices(["the", " cat", " ", "  ", "🦉", "É", "\n", "."], k=rng.randint(2, 9)))
        ids = tokenizer.encode(text, add_special_tokens=rng.random() < 0.5)
        cut = rng.choice([n for n in range(1, len(ids) + 1) if "\ufffd" not in library.decode(ids[:n])])
        sent, _ = streamed(map(tokenizer.token_bytes, ids[cut:]))
        assert tokenizer.decode(ids[:cut]) + "".join(sent) == library.decode(ids, skip_special_tokens=False)
