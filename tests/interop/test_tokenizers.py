"""Our ids and decoded bytes are transformers', for each kind of tokenizer and for edited copies of them.

Version 4 is the reference, since it runs tokenizer.json as the model's makers did. Version 5 builds many
pipelines anew from the class's name, and must agree too except where NOT_AS_5 says why.
"""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.tokenizer import Tokenizer
from tests.interop.published import converted_tokenizers, llama_cpp_folder, version_4_python
from tests.interop.tools import run, torch_python
from tests.support.encoders import MINILM, RERANKER
from tests.support.long_texts import check_ends
from tests.support.smollm import SMOLLM

PUBLISHED = {
    "smollm2": SMOLLM,  # byte-level BPE
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "modernbert": "ibm-granite/granite-embedding-small-english-r2",
    "gpt2": "distilbert/distilgpt2",
    "roberta": "FacebookAI/roberta-base",
    "minilm": MINILM,  # WordPiece
    "reranker": RERANKER,
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "cased bert": "google-bert/bert-base-multilingual-cased",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",  # Unigram
    "multilingual minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "t5": "google/flan-t5-small",
}
CONVERTED = ("llama 2", "llama 2 with Metaspace", "gemma")  # SentencePiece with byte fallback

CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"


def listed(first_id, *tokens):
    return {"added_tokens_decoder": {str(first_id + index): token for index, token in enumerate(tokens)}}


MARKERS = [{"content": text, "special": True, "rstrip": True} for text in ("<|user|>", "<|end|>")]
WORDS = [{"content": text, "normalized": False} for text in ("café", "▁▁▁", "猫 é", "<0x41>x")]

# Each is a tokenizer above, and what is merged into its files.
EDITED = {
    "markers only in the config": ("llama 2", {CONFIG: listed(32000, *MARKERS)}),
    "words only in the config": ("llama 2", {CONFIG: listed(32000, *WORDS)}),
    "byte-level words only in the config": (
        "smollm2",
        {CONFIG: listed(49152, *MARKERS, *WORDS, {"content": "owl"})},
    ),
    "a marker that strips": ("smollm2", {CONFIG: listed(2, {"content": "<|im_end|>", "lstrip": True})}),
    "markers only in a list": ("gpt2", {CONFIG: {"additional_special_tokens": ["<|user|>", "<|end|>"]}}),
    "a marker only by name": ("smollm2", {CONFIG: {"extra_special_tokens": {"turn_token": "<|user|>"}}}),
    "markers in the older files": (
        "gpt2",
        {"added_tokens.json": {"<|user|>": 50257, "<|end|>": 50258}, MAP: {"eos_token": "<|end|>"}},
    ),
    "an EOS": ("llama 2", {CONFIG: {"add_eos_token": True}}),
    "no BOS": ("llama 2 with Metaspace", {CONFIG: {"add_bos_token": False}}),
    "no BOS under a class that has no say": ("roberta", {CONFIG: {"add_bos_token": False}}),
    "an EOS under a class that has no say": ("smollm2", {CONFIG: {"add_eos_token": True}}),
    "no prefix": ("llama 2", {CONFIG: {"add_prefix_space": False, "legacy": False}}),
    "a prefix only at the start": ("llama 2", {CONFIG: {"add_prefix_space": True, "legacy": False}}),
    "a byte-level prefix": ("roberta", {CONFIG: {"add_prefix_space": True}}),
    "accents": ("minilm", {CONFIG: {"strip_accents": False}}),
    "case": ("minilm", {CONFIG: {"do_lower_case": False}}),
    "no accents": ("cased bert", {CONFIG: {"strip_accents": True}}),
    "whole Chinese words": ("minilm", {CONFIG: {"tokenize_chinese_chars": False}}),
    "case under a class that has no say": (
        "minilm",
        {CONFIG: {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}},
    ),
    "split control tokens": ("granite", {CONFIG: {"split_special_tokens": True}}),
    "no token types": ("reranker", {CONFIG: {"model_input_names": ["input_ids", "attention_mask"]}}),
}
NAMES = [*PUBLISHED, *CONVERTED, *EDITED]

SPELT = [*PUBLISHED, *CONVERTED, "words only in the config", "byte-level words only in the config"]

_SAYS_SO = "We add an end that the file asks for under any class, as transformers' slow tokenizers did."
_DIGITS = (
    "Version 5 leaves out the step of tokenizer.json that parts digits, with which the model was trained."
)
_ENDS = "Version 5 passes over add_bos_token and add_eos_token, and so takes e5-mistral's EOS away."
_PREFIX = "Version 5 puts no prefix before a space, where SentencePiece and tokenizer.json do."
NOT_AS_4 = {"an EOS under a class that has no say": _SAYS_SO}
NOT_AS_5 = NOT_AS_4 | {
    **dict.fromkeys(("smollm2", "smolvlm", "byte-level words only in the config"), _DIGITS),
    **dict.fromkeys(("a marker that strips", "a marker only by name"), _DIGITS),
    **dict.fromkeys(("an EOS", "no BOS"), _ENDS),
    **dict.fromkeys(("llama 2", "markers only in the config", "words only in the config"), _PREFIX),
    "t5": "Version 5 drops white space at a text's end, which tokenizer.json keeps.",
}

PAIR = ["Where do OWLS sleep?", "In trees, à Zürich."]
TEXTS = [
    "",
    " ",
    "def f(x):\n    if x:\n\t\treturn 1234567 + 3.14  # sum\r\n\n\n",
    "  two  spaces ,\u00a0odd\u2003ones \u200band\x00\x04 controls ",
    "Café ÉCOLE naïve e\u0301 ß İstanbul ﬁ ①",
    "猫头鹰在哪里睡觉\uff1f ふくろう 올빼미 сова بومة उल्लू นกฮูก ינשוף",
    "🦉 👩‍👩‍👧 🇫🇷 \U0010ffff",
    "<|user|> café owl ▁▁▁ 猫 é <0x41>x <|end|>\n a <|im_end|> b <|end_of_text|>",
    "<s>a</s> b [SEP] [MASK] <mask> <unk> <bos> <|endoftext|> <extra_id_0> c",
]


@pytest.fixture(scope="module")
def texts():
    """Ours, and those with which llama.cpp tests its tokenizers."""
    theirs = (llama_cpp_folder() / "models/ggml-vocab-llama-spm.gguf.inp").read_text()
    return [*TEXTS, *theirs.split("\n__ggml_vocab_test__\n")]


@pytest.fixture(scope="module")
def root(tmp_path_factory, texts):
    root, here = tmp_path_factory.mktemp("tokenizers"), Path(__file__).parent
    for name in CONVERTED:
        shutil.copytree(converted_tokenizers() / name, root / name)
    for name, hub_id in PUBLISHED.items():
        wanted = ["config.json", "tokenizer.json", CONFIG, MAP, "added_tokens.json"]
        shutil.copytree(snapshot_download(hub_id, allow_patterns=wanted), root / name, ignore=only(wanted))
    for name, (original, changes) in EDITED.items():
        shutil.copytree(root / original, root / name)
        for file, change in changes.items():
            path = root / name / file
            path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | change))
    job = json.dumps({"folders": NAMES, "spelt": SPELT, "texts": texts, "pair": PAIR})
    for python in (version_4_python(), torch_python()):
        run(python, here / "make_token_references.py", input=job, cwd=root)
    return root


def only(wanted):
    return lambda folder, names: set(names) - set(wanted)


def theirs(root, name, version):
    return json.loads((root / name / f"transformers{version}.out").read_text())


@pytest.mark.parametrize(("version", "differences"), [(4, NOT_AS_4), (5, NOT_AS_5)], ids=["4", "5"])
@pytest.mark.parametrize("name", NAMES)
def test_ids_and_their_text(root, texts, name, version, differences):
    tokenizer, expected = Tokenizer(root / name / "tokenizer.json"), theirs(root, name, version)
    ids = [tokenizer.encode(text, add_special_tokens=True) for text in texts]
    if name in differences:
        assert ids != expected["ids"], "this is no longer a difference"
        return
    for text, ours, their_ids, decoded in zip(texts, ids, expected["ids"], expected["decoded"], strict=True):
        assert ours == their_ids, text
        assert tokenizer.decode(ours) == decoded
    [pair] = EmbeddingInputs(tokenizer, 99, Prompts()).pairs(PAIR[0], PAIR[1:])
    pair_ids, type_ids = expected["pair"]
    assert list(pair.token_ids) == pair_ids
    if type_ids or name == "no token types":
        assert list(pair.type_ids) == (type_ids or [0] * len(pair_ids))


@pytest.mark.parametrize("name", SPELT)
def test_the_bytes_of_every_id(root, name):
    tokenizer, expected = Tokenizer(root / name / "tokenizer.json"), theirs(root, name, 4)
    first, last = tokenizer.decode([expected["anchor"]]), tokenizer.token_bytes(expected["anchor"]).decode()
    spellings = (
        tokenizer.token_bytes(token_id).decode(errors="replace") for token_id in range(tokenizer.size)
    )
    assert [first + spelling + last for spelling in spellings] == expected["spellings"]


@pytest.mark.parametrize("name", [*PUBLISHED, *CONVERTED])
def test_files_that_agree_keep_their_fingerprints(root, name):
    assert Tokenizer(root / name / "tokenizer.json").edits == {}


@pytest.mark.parametrize("name", ["smollm3", "modernbert", "roberta", "mpnet", "xlm-roberta", *CONVERTED])
def test_the_ends_of_long_texts_are_those_of_the_whole(root, name, monkeypatch):
    assert check_ends(root / name / "tokenizer.json", monkeypatch, range(100, 115)) > 0.2
