"""Loads the model that `draft_model` names, as a private part of the version that it drafts for.

So nothing that happens to that model's own entry, such as an unload, can reach this version's streams.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lastword.core.errors import ModelError, first_line, quoted
from lastword.engine.generate.decoder import Chunk, Decoder
from lastword.engine.generate.model_drafter import ModelDrafter
from lastword.modelfiles.digests import Digests
from lastword.modelfiles.model_config import check_causal, read_context_length
from lastword.repository.scan import StoredDraft
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import GraphFile, LoadedDecoder
from lastword.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_DEAREST_USEFUL = 0.5  # of the target's step: beyond it, hardly a guess saves what it costs


@dataclass(frozen=True)
class DraftModel:
    name: str
    decoder: Decoder
    context_length: int

    def drafter_for(self, target: LoadedDecoder, target_name: str) -> ModelDrafter:
        if why := _why_it_cannot_rewind(target):
            raise ModelError(f"draft_model is of no use to this model, since {why}: remove it")
        share = _step_work(self.decoder) / _step_work(target.decoder)
        pair = f"{target_name} drafts with {self.name}, whose step should cost {share:.0%} of its own"
        if share > _DEAREST_USEFUL:
            log.warning("%s, and so will seldom run: name a smaller draft_model", pair)
        else:
            log.info("%s", pair)
        # Its cache would otherwise fill with prefixes that the target has long since dropped.
        cache = self.decoder.cache
        most = cache.blocks_for(target.decoder.cache.token_capacity)
        counts = {group: min(count, most) for group, count in cache.block_counts.items()}
        cache = replace(cache, block_counts=counts)
        return ModelDrafter(self.decoder, cache, self.context_length, target.signature.vocabulary)


def load_draft_model(
    stored: StoredDraft, tokenizer: Tokenizer, open_graph: Callable[[Path], GraphFile], **options: Any
) -> DraftModel:
    """`tokenizer` is the target's, and `options` are those of `load_decoder`."""
    try:
        return _load(stored, tokenizer, open_graph(stored.folder / stored.config.graph_file), **options)
    except (ModelError, OSError) as error:
        raise ModelError(f"its draft_model {stored.name} cannot draft: {first_line(error)}") from error


def _load(stored: StoredDraft, tokenizer: Tokenizer, graph: GraphFile, **options: Any) -> DraftModel:
    folder, config = stored.folder, stored.config
    if not graph.is_decoder:
        raise ModelError("it is an encoder, and generates no text")
    check_causal(folder)
    _check_same_vocabulary(Tokenizer(folder / "tokenizer.json"), tokenizer)
    digests = Digests(folder, ())
    context_length = read_context_length(folder, config.context_length)
    budget = CacheBudget(context_length, config.kv_cache_megabytes, may_grow=False)
    loaded = graph.load_decoder(budget, **options)
    digests.check()
    if why := _why_it_cannot_rewind(loaded):
        raise ModelError(why)
    _try_out(loaded.decoder)
    lengths = budget.context_length, loaded.signature.positions, loaded.short_length
    return DraftModel(stored.name, loaded.decoder, min(filter(None, lengths)))


def _check_same_vocabulary(own: Tokenizer, targets: Tokenizer) -> None:
    """The rows of logits that only pad a model are no tokens, and may differ in number."""
    if (ours := own.pieces) == (theirs := targets.pieces):
        return
    token_id = min(token_id for token_id, _ in ours.items() ^ theirs.items())
    here, there = (quoted(each[token_id]) if token_id in each else "no token" for each in (ours, theirs))
    raise ModelError(f"it has another vocabulary, in which id {token_id} is {here} and not {there}")


def _try_out(decoder: Decoder) -> None:
    """A fault in a draft ends no stream, so a graph that cannot run would otherwise go unnoticed."""
    try:
        (row,) = decoder.run([Chunk(None, 0, [0], dict.fromkeys(decoder.cache.block_counts, (0,)), 1)])
    except Exception as error:
        raise ModelError(f"in a trial run it failed: {first_line(error)}") from error
    if not row.is_finite():
        raise ModelError("in a trial run its output was not finite")


def _step_work(decoder: Decoder) -> float:
    return decoder.costs.of_rows(1) * decoder.costs.token_work


def _why_it_cannot_rewind(loaded: LoadedDecoder) -> str | None:
    if loaded.can_speculate:
        return None
    why = (
        f"it is on the plain decoder ({loaded.why_plain})" if loaded.why_plain else "it has recurrent layers"
    )
    return f"{why}, and so cannot take back a wrong guess"
