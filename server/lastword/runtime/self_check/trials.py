"""Runs fixed texts through each of a model's paths. No token is drawn, so all paths see the same ones."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lastword.engine.cache.manager import CacheManager
from lastword.engine.embed.encoder import Encoder, Floats, Ids, PoolingEncoder
from lastword.engine.generate.decoder import Chunk, Row
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.load import LoadedDecoder
from lastword.runtime.self_check.verdict import TOLERANCE, Trial
from lastword.text.tokenizer import Tokenizer

# Prose, since noise grows on tokens that a model never sees. The long text repeats it, so that what the
# model expects near the end depends on keys from the start.
_PROSE = (
    "The ferry left Marrow Point at 6:40 with nineteen passengers, two goats and a crate of lemons. "
    "Its captain, Odile Brandt, had crossed the sound every morning for thirty years, and she knew the "
    "sandbars by the colour of the water. A surveyor asked her why the old lighthouse was painted green. "
    "Nobody remembered, she said, but the baker on the island would invent a reason for the price of a bun."
)
_TEXTS = 8  # enough rows for the kernels that only a batch takes
_ROWS = 3  # of each text in each stage: a first step is captured, and later ones are replayed
_LEAST_LOGITS = 3.0  # a score may be near 0, and its noise is no smaller there
_TOP = 8
_TOP_TOLERANCE = 0.02


def sample_texts(tokenizer: Tokenizer, longest: int) -> list[list[int]]:
    """A long one, then short ones that all differ in length and in their tokens."""
    prose = tokenizer.encode(_PROSE, add_special_tokens=False) or [0]

    def text(index: int, length: int) -> list[int]:
        rest = itertools.islice(itertools.cycle(prose), 7 * index, None)
        return list(itertools.islice(itertools.chain(tokenizer.leading_ids, rest), min(length, longest)))

    return [text(0, longest), *(text(index, 3 * _ROWS + index) for index in range(1, _TEXTS))]


def encoder_trials(
    tested: Encoder, reference: Encoder, texts: Ids, what: str = "outputs", tolerance: float = TOLERANCE
) -> list[Trial]:
    expected = reference.run(texts)
    trial = functools.partial(Trial, tolerance=tolerance, least_length=_LEAST_LOGITS)
    trials = [trial(f"the {what} of a text alone", tested.run(texts[:1])[0], expected[0])]
    for index, rows in enumerate(tested.run(texts)):
        trials.append(trial(f"the {what} of text {index + 1} in a batch", rows, expected[index]))
    if isinstance(tested, PoolingEncoder):
        weights = [np.eye(len(text), dtype=np.float32)[[0, len(text) // 2, -1]] for text in texts]
        for index, rows in enumerate(tested.run_pooled(texts, weights)):
            trials.append(
                trial(f"the pooled {what} of text {index + 1}", rows, weights[index] @ expected[index])
            )
    return trials


def decoder_trials(
    tested: LoadedDecoder, reference: LoadedDecoder, tokenizer: Tokenizer, tolerance: float
) -> list[Trial]:
    longest = tested.decoder.cache.block_tokens + 6 * _ROWS  # so that it has a second block
    for loaded in (tested, reference):
        longest = loaded.decoder.cache.longest(min(longest, loaded.signature.positions or longest))
    words = tested.signature.vocabulary  # which may have been cut
    texts = [[token_id % words for token_id in text] for text in sample_texts(tokenizer, longest)]
    trials = _logit_trials(tested, reference, texts, tolerance)
    if tested.encoder and reference.encoder:
        trials += encoder_trials(tested.encoder, reference.encoder, texts[1:4], "hidden states", tolerance)
    return trials


def _logit_trials(
    tested: LoadedDecoder, reference: LoadedDecoder, texts: Ids, tolerance: float
) -> list[Trial]:
    run = _Run(tested, texts)
    long, *short = run.admitted
    run.prompts("a prompt", {long: 3 * _ROWS})
    run.steps("the steps of one answer", [long])
    run.prompts("a batch of prompts", {long: _ROWS} | dict.fromkeys(short, _ROWS))
    run.steps("the steps of a batch", run.admitted)
    run.finish()

    trials = []
    expected = {index: _as_one_prompt(reference, texts[index]) for index in run.admitted}
    for (stage, index), rows in run.rows.items():
        where = f"text {index + 1} in {stage}"
        logits, wanted = (np.array([each[at] for at in rows]) for each in (rows, expected[index]))
        trials.append(Trial(f"the logits of {where}", _centred(logits), _centred(wanted), tolerance))
        top, wanted_top = map(np.array, zip(*run.tops[stage, index], strict=True))
        trials.append(Trial(f"the top log-probabilities of {where}", top, wanted_top, _TOP_TOLERANCE))
    return trials


def _as_one_prompt(loaded: LoadedDecoder, text: Sequence[int]) -> dict[int, Floats]:
    run = _Run(loaded, [text])
    run.prompts("", {0: 0}, rows=4 * _ROWS)
    run.finish()
    return run.rows["", 0]


class _Run:
    """Takes texts through a decoder, as many as its cache holds, and keeps the rows by stage and text."""

    def __init__(self, loaded: LoadedDecoder, texts: Ids) -> None:
        self._decoder = decoder = loaded.decoder
        self._texts = texts
        self._is_long = [len(text) > (loaded.short_length or len(text)) for text in texts]
        self._cache = CacheManager(replace(decoder.cache, is_paged=False))  # which then shares no prefix
        self._leases = [self._cache.lease(None, text, ()) for text in texts]
        self._computed = [0] * len(texts)
        for lease in self._leases:
            self._cache.match(lease, 0)
        counts = decoder.cache.block_counts
        held = dict.fromkeys(counts, 0)
        self.admitted = []
        for index, text in enumerate(texts):
            held = {group: held[group] + group.blocks_needed(len(text), decoder.cache) for group in counts}
            if all(held[group] <= counts[group] for group in counts):
                self.admitted.append(index)
        self.rows: defaultdict[tuple[str, int], dict[int, Floats]] = defaultdict(dict)
        self.tops: defaultdict[tuple[str, int], list[tuple[Floats, Floats]]] = defaultdict(list)

    def prompts(self, stage: str, tokens_left: Mapping[int, int], rows: int = _ROWS) -> None:
        """Computes all but the last tokens of these texts, and keeps the last rows of that."""
        ends = {index: len(self._texts[index]) - left for index, left in tokens_left.items()}
        while going := [index for index, end in ends.items() if self._computed[index] < end]:
            self._step(stage, [self._chunk(index, ends[index], rows) for index in going])

    def steps(self, stage: str, indices: Iterable[int]) -> None:
        for _ in range(_ROWS):
            if going := [index for index in indices if self._computed[index] < len(self._texts[index])]:
                self._step(stage, [self._chunk(index, self._computed[index] + 1, 1) for index in going])

    def finish(self) -> None:
        for index in self.admitted:
            self._decoder.forget(index)

    def _chunk(self, index: int, end: int, rows: int) -> Chunk:
        lease, start = self._leases[index], self._computed[index]
        self._cache.reserve(lease, end)
        stop = min(end, start + self._cache.room(lease, start))
        wanted = max(0, stop - max(start, end - rows))
        return Chunk(index, start, self._texts[index][start:stop], lease.blocks, wanted, self._is_long[index])

    def _step(self, stage: str, batch: Sequence[Chunk]) -> None:
        rows = iter(self._decoder.run(batch))
        for chunk in batch:
            index = chunk.sequence
            assert isinstance(index, int)
            for position in range(chunk.end - chunk.logit_count, chunk.end):
                row = next(rows)
                top, whole = row.top(_TOP), np.array(row.whole())
                self.rows[stage, index][position] = whole
                self.tops[stage, index].append(_top_twice(row, top, HostRow(whole)))
            self._cache.commit(self._leases[index], self._texts[index], chunk.end)
            self._computed[index] = chunk.end


def _top_twice(row: Row, top: Sequence[tuple[int, float]], whole: Row) -> tuple[Floats, Floats]:
    """As the device chose them, and as its own whole row has them. Ids count by their logits, which tie."""
    if not whole.is_finite():
        return np.zeros(2 * _TOP, np.float32), np.zeros(2 * _TOP, np.float32)
    chosen = [[logit for _, logit in top], [whole.logit(token_id) for token_id, _ in top]]
    wanted = [[logit for _, logit in whole.top(_TOP)]] * 2
    found = np.ravel(chosen) - row.log_total(), np.ravel(wanted) - whole.log_total()
    return found[0].astype(np.float32), found[1].astype(np.float32)


def _centred(logits: Floats) -> Floats:
    """To add the same to all of a row changes no probability."""
    with np.errstate(invalid="ignore"):
        centred: Floats = logits - logits.mean(axis=-1, keepdims=True)
    return centred
