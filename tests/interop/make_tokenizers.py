"""Saves tokenizers here, made by transformers 4 from llama.cpp's real vocabularies."""

import re
import sys
from pathlib import Path

import gguf
import tokenizers
import transformers
from sentencepiece import sentencepiece_model_pb2 as pb

MODELS = Path(sys.argv[1])


def vocabulary(name, *columns):
    fields = gguf.GGUFReader(MODELS / f"ggml-vocab-{name}.gguf").fields
    return [fields[f"tokenizer.ggml.{column}"].contents() for column in columns]


def save_llama(folder, pieces, **options):
    model = pb.ModelProto(
        trainer_spec={"model_type": "BPE", "byte_fallback": True},
        normalizer_spec={"name": "identity", "remove_extra_whitespaces": False},
        pieces=[{"piece": piece, "score": score, "type": kind} for piece, score, kind in pieces],
    )
    Path("tokenizer.model").write_bytes(model.SerializeToString())
    tokenizer = transformers.LlamaTokenizerFast("tokenizer.model", add_prefix_space=True, **options)
    tokenizer.add_prefix_space = tokenizer.init_kwargs["add_prefix_space"] = None  # as in Meta's files
    tokenizer.save_pretrained(folder)


def save_gemma(folder):
    """The pipeline and the added runs of ▁ are as in Gemma 3's tokenizer.json."""
    tokens, kinds, merges = vocabulary("gemma-4", "tokens", "token_type", "merges")
    pairs = [(merge[: (cut := merge.index(" ", 1))], merge[cut + 1 :]) for merge in merges]
    ids = {token: index for index, token in enumerate(tokens)}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(ids, pairs, unk_token="<unk>", byte_fallback=True))
    library.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    steps = tokenizers.decoders
    library.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse()])
    library.add_tokens(
        [
            tokenizers.AddedToken(token, special=kind == gguf.TokenType.CONTROL, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED) or re.fullmatch("▁▁+", token)
        ]
    )
    transformers.GemmaTokenizerFast(tokenizer_object=library).save_pretrained(folder)


def save_qwen(folder):
    """With Qwen3.5's way of parting words."""
    tokens, merges = vocabulary("qwen35", "tokens", "merges")
    ids = {token: index for index, token in enumerate(tokens)}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [tuple(each.split(" ")) for each in merges]))
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
        r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    steps = tokenizers.pre_tokenizers
    library.pre_tokenizer = steps.Sequence(
        [steps.Split(tokenizers.Regex(words), "isolated"), steps.ByteLevel(False, use_regex=False)]
    )
    library.decoder = tokenizers.decoders.ByteLevel()
    library.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    transformers.PreTrainedTokenizerFast(tokenizer_object=library).save_pretrained(folder)


llama = list(zip(*vocabulary("llama-spm", "tokens", "scores", "token_type"), strict=True))
save_llama("llama 2", llama, legacy=True)
save_llama("llama 2 with Metaspace", llama, legacy=False)
save_gemma("gemma")
save_qwen("qwen")
