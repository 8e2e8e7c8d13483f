"""Prompts that ask a model for the text between a prefix and a suffix."""

from dataclasses import dataclass

from lastword.text.tokenizer import Tokenizer

_MARKERS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite
    ("<\uff5cfim▁begin\uff5c>", "<\uff5cfim▁hole\uff5c>", "<\uff5cfim▁end\uff5c>"),  # DeepSeek Coder
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),  # Code Llama
)
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|file_separator|>", "<file_sep>", "▁<EOT>")


@dataclass(frozen=True)
class Infill:
    before_prefix: tuple[int, ...]
    """With the BOS that a prompt would get."""
    before_suffix: int
    before_middle: int
    end_ids: frozenset[int]
    """A middle ends with one of these, which a chat model's files seldom list as EOS."""

    def prompt(self, prefix: list[int], suffix: list[int]) -> list[int]:
        return [*self.before_prefix, *prefix, self.before_suffix, *suffix, self.before_middle]


def find_infill(tokenizer: Tokenizer) -> Infill | None:
    for markers in _MARKERS:
        match [tokenizer.token_id(marker) for marker in markers]:
            case [int(prefix), int(suffix), int(middle)]:
                ends = frozenset(end for end in map(tokenizer.token_id, _ENDS) if end is not None)
                return Infill((*tokenizer.leading_ids, prefix), suffix, middle, ends)
    return None
