"""Long texts made to trip a tokenizer that reads only their ends, and the checks that none does."""

import random

import tokenizers

from lastword.text import embedding_inputs, long_texts, stitching
from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.long_texts import Ends
from lastword.text.tokenizer import Tokenizer
from lastword.text.truncation import shares
from tests.support.smollm import PROSE

_UNITS = [
    *(
        "a",
        "ab",
        "the",
        "1",
        "1,",
        "12345",
        "½",
        "=",
        "-=",
        "'s",
        "A",
        "猫",
        "猫头鹰在哪里",
        "นกฮูก",
        "🦉",
        "é",
        "e\u0301",
    ),
    *(" ", "\n", "\t", " \n", "\r\n", "\u00a0", "\u200b", "\x04", "\u0301", "▁", " a", "a "),
    *("<mask>", " <mask>", "[MASK]", "<s>", "<|im_end|>", "<|end_of_text|>"),
]
_LENGTHS = (1, 2, 3, 7, 99, 101, 700, 2047, 2300, 5000)


def hard_text(rng, size):
    """Runs of one thing, of lengths around those of windows, between prose and random letters."""
    text = ""
    while len(text) < size:
        length, kind = rng.choice(_LENGTHS) + rng.randrange(3), rng.random()
        if kind < 0.7:
            unit = rng.choice(_UNITS)
            text += unit * (length // len(unit) + 1)
        elif kind < 0.85:
            text += PROSE[(start := rng.randrange(len(PROSE))) : start + length]
        else:
            text += "".join(rng.choices(rng.choice(["etaoin", "0123456789", "ab", " \n"]), k=length))
    return text


def check_ends(path, monkeypatch, seeds):
    """Gives the share of texts that were not tokenized whole, which is what is being tested."""
    for module in (long_texts, embedding_inputs):
        monkeypatch.setattr(module, "WHOLE_CHARACTERS", 1000)
    monkeypatch.setattr(stitching, "WINDOW_CHARACTERS", 3000)
    tokenizer, library = Tokenizer(path), tokenizers.Tokenizer.from_file(str(path))
    library.no_padding()
    library.no_truncation()
    abridged = 0
    for seed in seeds:
        rng = random.Random(seed)
        text, other = hard_text(rng, 14_000), hard_text(rng, rng.choice([5, 300, 6000, 14_000]))
        limit = rng.choice([9, 10, 64, 255, 512])

        whole = library.encode(text).ids
        assert [token_id for token_id, _, _ in stitching.with_offsets(tokenizer, text)] == whole, seed
        ids = Ends(limit, limit).encode(tokenizer, text, add_special_tokens=True)
        assert (ids[:limit], ids[-limit:]) == (whole[:limit], whole[-limit:]), seed
        assert len(ids) == len(whole) or min(len(ids), len(whole)) > 2 * limit, seed

        inputs, pair = EmbeddingInputs(tokenizer, limit, Prompts()), rng.sample([text, other], 2)
        [single], [paired] = (
            inputs.texts([text], truncate=True),
            inputs.pairs(pair[0], pair[1:], truncate=True),
        )
        abridged += len(single) + single.truncated_count != len(whole)
        assert list(single.token_ids) == _cut(library.encode(text), limit)[0], seed
        expected_ids, expected_types = _cut(library.encode(*pair), limit)
        assert list(paired.token_ids) == expected_ids, seed
        assert not tokenizer.config.gives_type_ids or list(paired.type_ids) == expected_types, seed
    return abridged / len(seeds)


def _cut(whole, limit):
    """The library's own truncation would build every pair of the pieces that it cuts off."""
    halves = whole.sequence_ids
    left = [*shares(halves.count(0), halves.count(1), limit - halves.count(None))]
    kept = []
    for index, half in enumerate(halves):
        if half is None or left[half]:
            kept.append(index)
            if half is not None:
                left[half] -= 1
    return [[values[index] for index in kept] for values in (whole.ids, whole.type_ids)]
