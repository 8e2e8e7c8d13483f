"""What tokenizer_config.json and its companions say, beside tokenizer.json.

In transformers a setting counts only if the `tokenizer_class` reads it, and files hold many that theirs does
not. The tables here follow transformers 4, on which the models with such files were trained.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lastword.modelfiles.settings import Settings

FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
STANDARD_NAMES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")

_GENERIC_CLASSES = ("PreTrained", "TokenizersBackend")
_CLASSES_THAT_SET_ENDS = ("Llama", "CodeLlama", "Gemma", "Cohere", "GPTNeoX")
_CLASSES_THAT_SET_PREFIX = ("Llama", "T5")
_DEFAULT_TOKENS = {
    "Llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "Gemma": {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>"},
}
_DEFAULT_ENDS = {"Gemma": {"add_bos_token": True}}  # Gemma 4 needs it, but its files leave it out
_BERT_DEFAULTS = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}
_LISTS_OF_TOKENS = ("additional_special_tokens", "extra_special_tokens")


@dataclass(frozen=True)
class AddedToken:
    content: str
    special: bool = True
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


@dataclass(frozen=True)
class TokenizerConfig:
    """None leaves a thing as tokenizer.json has it."""

    added: Mapping[int, AddedToken]
    added_are_legacy: bool
    """They come from added_tokens.json, which yields to tokenizer.json."""
    named: Mapping[str, AddedToken]
    """By names such as `eos_token`, which chat templates use."""
    named_elsewhere: frozenset[str]
    """The names that are not standard, or whose token is not the one that the files give them."""
    controls: tuple[AddedToken, ...]
    """Those that must be tokens. Any other key that ends in `_token` only names a text for templates."""
    add_bos: bool | None
    add_eos: bool | None
    replaces_ends: bool
    """Whether those two overrule tokens that tokenizer.json puts around a text, or only fill a gap."""
    add_prefix_space: bool | None
    sets_sentencepiece_prefix: bool
    legacy: bool | None
    """Whether SentencePiece's prefix also follows each control token."""
    bert_normalizer: Mapping[str, bool | None]
    split_special_tokens: bool
    gives_type_ids: bool
    settings: Settings


def read_tokenizer_config(folder: Path) -> TokenizerConfig:
    config, token_map, legacy_added = (Settings.read(folder / name) for name in FILES)
    config.forbid("fast_tokenizer_files")
    config.require("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", False)
    kind = config.text("tokenizer_class", "").removesuffix("Fast").removesuffix("Tokenizer")

    # Files that have added_tokens_decoder hold everything themselves. Older ones yield to the map.
    is_modern = "added_tokens_decoder" in config
    defaults = Settings(_DEFAULT_TOKENS.get(kind, {}))
    usual = _named_tokens(token_map, config)
    named = (
        _named_tokens(defaults, token_map, config)
        if is_modern
        else _named_tokens(defaults, config, token_map)
    )
    listed = _listed_tokens(config) if is_modern else _listed_tokens(config, token_map)
    controls = (*(named[name] for name in STANDARD_NAMES if name in named), *listed)
    specials = {token.content for token in controls}
    return TokenizerConfig(
        added=_added_tokens(config) if is_modern else _legacy_added_tokens(legacy_added, specials),
        added_are_legacy=not is_modern,
        named=named,
        named_elsewhere=frozenset(
            name
            for name, token in named.items()
            if name not in STANDARD_NAMES or name not in usual or usual[name].content != token.content
        ),
        controls=controls,
        add_bos=config.with_defaults(**_DEFAULT_ENDS.get(kind, {})).optional_flag("add_bos_token"),
        add_eos=config.optional_flag("add_eos_token"),
        replaces_ends=kind in _CLASSES_THAT_SET_ENDS,
        add_prefix_space=config.optional_flag("add_prefix_space"),
        sets_sentencepiece_prefix=kind in _CLASSES_THAT_SET_PREFIX,
        legacy=config.optional_flag("legacy"),
        bert_normalizer=_bert_normalizer(config, kind),
        split_special_tokens=config.flag("split_special_tokens", False),
        gives_type_ids="model_input_names" not in config
        or "token_type_ids" in config.texts("model_input_names"),
        settings=config,
    )


def _named_tokens(*files: Settings) -> dict[str, AddedToken]:
    """The last file wins, and a null in it takes a name away."""
    named: dict[str, AddedToken] = {}
    for file in files:
        for name in file.names():
            if name.endswith("_token") and _is_token(file.raw(name)):
                named[name] = _special_token(file, name, file.raw(name))
            elif name in STANDARD_NAMES:
                named.pop(name, None)
        for group in ("extra_special_tokens", "model_specific_special_tokens"):
            if isinstance(tokens := file.raw(group), dict):
                named |= {name: _special_token(file, group, token) for name, token in tokens.items() if token}
    return named


def _listed_tokens(*files: Settings) -> Iterator[AddedToken]:
    for file in files:
        for name in _LISTS_OF_TOKENS:
            group = file.raw(name)
            tokens = group.values() if isinstance(group, dict) else file.items(name)
            yield from (_special_token(file, name, token) for token in tokens if token)


def _is_token(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and "content" in value)


def _special_token(file: Settings, name: str, value: Any) -> AddedToken:
    if isinstance(value, str):
        return AddedToken(value)
    return _token(file.object_in(name, value).with_values(special=True))


def _token(written: Settings) -> AddedToken:
    special = written.flag("special", False)
    edges = {name: written.flag(name, False) for name in ("lstrip", "rstrip", "single_word")}
    return AddedToken(written.text("content"), special, written.flag("normalized", not special), **edges)


def _added_tokens(config: Settings) -> dict[int, AddedToken]:
    listed = config.section("added_tokens_decoder")
    if not all(key.isdecimal() for key in listed):
        raise config.error("added_tokens_decoder", "must have ids for its keys")
    return {int(key): _token(listed.section(key)) for key in listed}


def _legacy_added_tokens(ids: Settings, specials: set[str]) -> dict[int, AddedToken]:
    return {
        ids.count(text, least=0): AddedToken(text, text in specials, text not in specials) for text in ids
    }


def _bert_normalizer(config: Settings, kind: str) -> dict[str, bool | None]:
    """A class has defaults for what its file leaves out. With no class, only what is written counts."""
    if kind in _GENERIC_CLASSES:
        return {}
    written = {name: config.optional_flag(name) for name in _BERT_DEFAULTS if name in config}
    return _BERT_DEFAULTS | written if kind else written
