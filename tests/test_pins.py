"""What releases have promised to keep. A change to a value here is a decision, and goes in the changelog.

The weights and the tokenizer are spelt out, so that no new release of NumPy or tokenizers can move them.
Matmuls at fp32 run on stock kernels, whose last bits depend on the CPU, so those logits are not pinned.
"""

import hashlib

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lastword.convert.pull import pull
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.config import Config
from tests.support.decoders import load, logits_after
from tests.support.encoders import bert_tensors, write_bert, write_json, write_modules
from tests.support.heads import write_classifier, write_splade, write_tagger
from tests.support.tiny import FAMILIES, LLAMA, llama_tensors, write_checkpoint

SAMPLED = {"temperature": 1, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.05, "eos_token_id": [9, 7]}
TOKENIZER = """{"model": {"type": "WordLevel", "vocab": {"<s>": 1, "a": 2}, "unk_token": "a"},
"decoder": {"type": "Fuse"},
"added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false,
                  "single_word": false, "lstrip": false, "rstrip": false}]}"""
PROMPTS = (("passage", "d'e "), ("query", "é: "))

FINGERPRINTS = {
    ("generate", "int8"): "7ed083e388a5078e09498edcfdf19c41",
    ("generate", "int6"): "c6738c70d76d3889499552bfbabd29b7",
    ("generate", "int4"): "6c8de4f5ff35ae380bdcaef95e27de81",
    ("generate", "fp16"): "8b3dadbcb794f97f67f801aff2bda549",
    ("generate", "bf16"): "e5067c4d00bf799d1a8c315ca9ce303f",
    ("generate", "fp32"): "4ccbf457fb13d7878aeff304161ee20c",
    ("chat", "int8"): "0bd7893f73fc4856c7ae8721b305fcf5",
    ("generate and embed", "int8"): "3d5ece1f3e43bcf8c234376bf4a705c5",
    ("embed", "int8"): "6b89438998798aafb79ab0c9d2e71660",
    ("embed", "fp16"): "f708009ed10a03edc62661109bb837f3",
    ("embed", "fp32"): "32ee675e466228cbbeee9b8fc24220a7",
    ("embed with settings", "fp32"): "5fe4522fe3fd691530351c62dad1094e",
    ("rerank", "int8"): "44bb48606473bde3d42d9e3bf8d55cd7",
    ("rerank", "fp16"): "e296654b925432b437ac603b6cda3cd5",
    ("rerank", "fp32"): "06a32cb5742013da042d6e4570e33940",
    ("classify", "fp16"): "92323cd110447c3aee6f505384aca64b",
    ("tag", "fp16"): "6d89a16e9ce68324f988368bee710b0c",
    ("embed sparsely", "fp16"): "dc7322cf113e03be81f01d12eb5f821c",
}

# Its widths are no multiples of 64, so it keeps 16-bit activations, as all of 949af48's builds do.
SHAPES = FAMILIES | {"unrotated": {"hidden_size": 96, "intermediate_size": 160, "num_attention_heads": 6}}

LOGITS = {
    ("llama", "int8"): "c602eae0e5cf2d40",
    ("llama", "int6"): "10862d9357d4e9fd",
    ("llama", "int4"): "c7f496eada190a83",
    ("llama", "fp16"): "7c38fe8a99f1b751",
    ("gemma3", "int8"): "135ca8a0a7c186fc",
    ("unrotated", "int8"): "fc838c0d7b1e766d",
    ("unrotated", "int4"): "4f3ed66c36cfe9d8",
}


def fixed(tensors):
    def fractions(name, shape):
        data = hashlib.shake_256(name.encode()).digest(2 * int(np.prod(shape)))
        return np.frombuffer(data, "<i2").reshape(shape) / np.float32(2**17)

    return {name: fractions(name, tensor.shape) + ("norm" in name) for name, tensor in tensors.items()}


def decoder(folder, family="llama"):
    return write_checkpoint(folder, tensors=fixed(llama_tensors(LLAMA | SHAPES[family])), **SHAPES[family])


def chat(folder):
    write_json(decoder(folder) / "generation_config.json", SAMPLED)
    write_json(folder / "tokenizer_config.json", {"eos_token": "<s>"})
    write_json(folder / "special_tokens_map.json", {"bos_token": "<s>"})
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    return folder


def embedder(folder):
    write_modules(folder, ("Pooling", {"pooling_mode_cls_token": True}), ("Normalize", None))
    return write_bert(folder, tensors=fixed(bert_tensors()))


def reranker(folder):
    return write_bert(folder, tensors=fixed(bert_tensors()), cross=True)


def refixed(write):
    """For a checkpoint that is written with random weights."""

    def rewrite(folder):
        write(folder)
        save_file(fixed(load_file(folder / "model.safetensors")), folder / "model.safetensors")
        return folder

    return rewrite


MODELS = {
    "generate": (decoder, Config()),
    "chat": (chat, Config(context_length=100, default_max_tokens=7)),
    "generate and embed": (decoder, Config(pooling="last_token", prompts=PROMPTS)),
    "embed": (embedder, Config()),
    "embed with settings": (embedder, Config(pooling="mean", prompts=PROMPTS[:1], context_length=20)),
    "rerank": (reranker, Config()),
    "classify": (refixed(write_classifier), Config()),
    "tag": (refixed(write_tagger), Config()),
    "embed sparsely": (refixed(write_splade), Config()),
}


def fingerprints(tmp_path, kernels, name, precision):
    write, config = MODELS[name]
    source = write(tmp_path / "source")
    (source / "tokenizer.json").write_text(TOKENIZER)
    folder = pull(str(source), tmp_path / "model", precision=precision)
    return {model.fingerprint for model, _ in load_version(folder, config, Hardware("cpu", 1, kernels))}


def logits_digest(tmp_path, kernels, family, precision):
    folder = pull(str(decoder(tmp_path / "source", family)), tmp_path / "model", precision=precision)
    logits = logits_after(load(folder, kernels).decoder, list(range(3, 301, 7)), [1, 20, 21, 43])
    assert np.isfinite(logits).all()
    return hashlib.sha256(logits.tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("compiled", [True, False], ids=["our operators", "stock kernels"])
@pytest.mark.parametrize(("name", "precision"), FINGERPRINTS)
def test_a_fingerprint_is_the_released_one(tmp_path, kernels, name, precision, compiled):
    assert fingerprints(tmp_path, kernels if compiled else None, name, precision) == {
        FINGERPRINTS[name, precision]
    }


@pytest.mark.parametrize(("family", "precision"), LOGITS)
def test_the_logits_have_the_released_bits(tmp_path, each_set, family, precision):
    if "avx2" not in each_set.instruction_sets:
        pytest.skip("the last norm is a stock kernel, which has other bits without AVX2")
    assert logits_digest(tmp_path, each_set, family, precision) == LOGITS[family, precision]
