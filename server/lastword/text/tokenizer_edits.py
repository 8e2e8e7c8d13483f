"""Brings a tokenizer, as tokenizer.json has it, in line with the files beside it.

Most files agree, and nothing is edited. An edit changes what the model means, so each one is reported.
"""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from lastword.modelfiles.tokenizer_config import AddedToken, TokenizerConfig

_SPACE = "▁"
_METASPACE = {"type": "Metaspace", "replacement": _SPACE, "split": False}
_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
_BERT_NAMES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def apply_config(library: tokenizers.Tokenizer, config: TokenizerConfig) -> dict[str, object]:
    """Gives what was changed."""
    _check_mistral_pattern(library, config)
    edits = {
        "dropout": _stop_dropout(library),
        "bert_normalizer": _set_bert_normalizer(library, config),
        "prefix_space": _set_prefix_space(library, config),
        "added_tokens": list(_add_tokens(library, config)),
        "ends": _set_ends(library, config),
        "split_special_tokens": config.split_special_tokens,
    }
    library.encode_special_tokens = config.split_special_tokens
    return {name: edit for name, edit in edits.items() if edit}


def steps_of(component: Any) -> list[dict[str, Any]]:
    """The JSON of a normaliser, a pre-tokenizer or a decoder, or of each one in a sequence of them."""

    def flattened(state: dict[str, Any]) -> list[dict[str, Any]]:
        if state["type"] != "Sequence":
            return [state]
        [steps] = (value for value in state.values() if isinstance(value, list))
        return [inner for step in steps for inner in flattened(step)]

    return [] if component is None else flattened(json.loads(component.__getstate__()))


def _stop_dropout(library: tokenizers.Tokenizer) -> bool:
    """It is for training, and would give one text other ids each time."""
    if has_dropout := bool(getattr(library.model, "dropout", None)):
        library.model.dropout = None
    return has_dropout


def _set_bert_normalizer(library: tokenizers.Tokenizer, config: TokenizerConfig) -> list[object]:
    normalizer = library.normalizer
    if not isinstance(normalizer, normalizers.BertNormalizer):
        return []

    def behaviour() -> list[object]:
        strips = normalizer.lowercase if normalizer.strip_accents is None else normalizer.strip_accents
        return [normalizer.lowercase, strips, normalizer.handle_chinese_chars]

    before = behaviour()
    for name, value in config.bert_normalizer.items():
        setattr(normalizer, _BERT_NAMES[name], value)
    library.normalizer = normalizer
    return [] if behaviour() == before else behaviour()


def _set_prefix_space(library: tokenizers.Tokenizer, config: TokenizerConfig) -> str:
    if (wanted := config.add_prefix_space) is None:
        return ""
    if not isinstance(splitter := library.pre_tokenizer, pre_tokenizers.ByteLevel):
        return _set_sentencepiece_prefix(library, config) if config.sets_sentencepiece_prefix else ""
    if splitter.add_prefix_space == wanted:
        return ""
    splitter.add_prefix_space = wanted
    return "always" if wanted else "never"


def _set_sentencepiece_prefix(library: tokenizers.Tokenizer, config: TokenizerConfig) -> str:
    """Older files add the space in their normaliser, and newer ones in a Metaspace."""
    normalizing, splitting = steps_of(library.normalizer), steps_of(library.pre_tokenizer)
    metaspace = next((step for step in splitting if step["type"] == "Metaspace"), None)
    if not (metaspace or any(step.get("content") == _SPACE for step in normalizing)):
        return ""  # a byte-level vocabulary under Llama's name
    prepends = any(step["type"] == "Prepend" for step in normalizing)
    scheme = "always" if prepends else metaspace["prepend_scheme"] if metaspace else "never"
    if not config.add_prefix_space:
        wanted = "never"
    elif config.legacy is None:
        wanted = "always" if scheme == "never" else scheme
    else:
        wanted = "always" if config.legacy else "first"
    if wanted == scheme:
        return ""

    splitting = splitting if metaspace else [*splitting, _METASPACE]
    decoding = [step for step in steps_of(library.decoder) if step["type"] != "Strip"]
    if wanted != "never" and decoding[-1:] == [{"type": "Fuse"}]:
        decoding.append(_STRIP)
    normalizing = [step for step in normalizing if step["type"] != "Prepend"]
    library.normalizer = _sequence(normalizers.Sequence([]), "normalizers", normalizing, wanted)
    library.pre_tokenizer = _sequence(pre_tokenizers.Sequence([]), "pretokenizers", splitting, wanted)
    library.decoder = _sequence(decoders.Sequence([]), "decoders", decoding, wanted)
    return wanted


def _sequence(empty: Any, key: str, steps: list[dict[str, Any]], prepend_scheme: str) -> Any:
    steps = [
        step | {"prepend_scheme": prepend_scheme} if step["type"] == "Metaspace" else step for step in steps
    ]
    empty.__setstate__(json.dumps({"type": "Sequence", key: steps}).encode())
    return empty


def _add_tokens(library: tokenizers.Tokenizer, config: TokenizerConfig) -> Iterator[list[object]]:
    """A listed token also sets how one that is already there is matched. A named one only fills a gap.

    As in transformers, a token that is not in the vocabulary gets the next id, whichever it is listed under.
    """
    present = {token.content: token for token in library.get_added_tokens_decoder().values()}
    # Some files pad with an ordinary character, such as "!", which must stay one in a message.
    specials = [token for token in config.controls if len(token.content) > 1]
    special_texts = {token.content for token in specials}

    def add(token: AddedToken) -> list[object]:
        present[token.content] = tokenizers.AddedToken(**dataclasses.asdict(token))
        library.add_tokens([present[token.content]])
        return [library.token_to_id(token.content), *dataclasses.astuple(token)]

    for _, listed in sorted(config.added.items()):
        token = dataclasses.replace(listed, special=listed.special or listed.content in special_texts)
        old = present.get(token.content)
        if old is None or not (
            config.added_are_legacy or AddedToken(**old.__getstate__()) in (listed, token)
        ):
            yield add(token)
    yield from (add(token) for token in specials if token.content not in present)


def _set_ends(library: tokenizers.Tokenizer, config: TokenizerConfig) -> list[list[int]]:
    if config.add_bos is None and config.add_eos is None:
        return []

    def end(has: list[int], wanted: bool | None, name: str) -> list[int]:
        if wanted is None or (not config.replaces_ends and (has or not wanted)):
            return has
        if not wanted:
            return []
        token_id = library.token_to_id(config.named[name].content) if name in config.named else None
        return has if token_id is None else [token_id]

    before, after = ends_of(library)
    ends = [end(before, config.add_bos, "bos_token"), end(after, config.add_eos, "eos_token")]
    if ends == [before, after]:
        return []
    names = [[f"id{token_id}" for token_id in ids] for ids in ends]
    library.post_processor = processors.TemplateProcessing(
        single=(single := [*names[0], "$A", *names[1]]),
        pair=[*single, *(f"{name}:1" for name in (*names[0], "$B", *names[1]))],
        special_tokens=[(f"id{token_id}", token_id) for token_id in {*ends[0], *ends[1]}],
    )
    return ends


def ends_of(library: tokenizers.Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that go before a text and after it."""
    sample = library.encode("a")
    parts = sample.sequence_ids
    start = parts.index(0) if 0 in parts else len(parts)
    return sample.ids[:start], sample.ids[start + parts.count(0) :]


def _check_mistral_pattern(library: tokenizers.Tokenizer, config: TokenizerConfig) -> None:
    """The right pattern parts words by case. A tokenizer that was saved with the flag has it already."""
    if config.settings.flag("fix_mistral_regex", False):
        patterns = [str(step["pattern"]) for step in steps_of(library.pre_tokenizer) if "pattern" in step]
        if patterns and not any("p{Lu}" in pattern for pattern in patterns):
            remedy = "tokenizer.json lacks that fix: load and save the tokenizer with transformers"
            raise config.settings.error("fix_mistral_regex", remedy)
