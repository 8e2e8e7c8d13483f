"""Every encoder family, with each head, gives what transformers does from random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lastword.convert.graph_writer import DATA_FILE
from lastword.convert.pull import pull
from lastword.convert.sources import Folder
from lastword.convert.sources.hub import open_source
from lastword.convert.sources.tensors import read_tensors
from lastword.convert.text_files import copy_encoder_files
from lastword.modelfiles import tokenizer_config
from lastword.runtime.encoder import GraphEncoder
from lastword.text.embedding_inputs import EmbeddingInputs, Prompts
from lastword.text.tokenizer import Tokenizer
from tests.interop.tools import run, torch_python
from tests.support.encoder_families import CASES, CONFIGS, VOCABULARY, write_settings
from tests.support.encoder_tensors import SHAPES, shapes_of
from tests.support.encoders import cosines

# The longest passes every window, and a block of the stored attention. 1 is RoBERTa's padding.
IDS = [
    [0, 7, 1, 9, 2],
    *(np.random.default_rng(n).integers(VOCABULARY, size=n).tolist() for n in (300, 1, 70)),
]
TYPES = [[int(index > len(ids) / 2) for index in range(len(ids))] for ids in IDS]
VOCABULARIES = {
    "cased": "dslim/bert-base-NER",
    "uncased": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "with-roberta-tokens": "sentence-transformers/all-mpnet-base-v2",
}
WORDS = ["", " Owls ROOST\tin trees.\n", "Ünïcödé, 猫头鹰 and 🦉\x00", "сова, بومة, उल्लू, 올빼미 " + "x" * 101]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    folders = {str(write_settings(root / family / head, family, head)): head for family, head in CASES}
    for name, hub_id in VOCABULARIES.items():
        patterns = ["config.json", "vocab.txt", *tokenizer_config.FILES]
        (root / name).mkdir()
        source = open_source(hub_id, None)
        for path in filter(None, map(source.file, patterns)):
            shutil.copy(path, root / name)
    job = {"folders": folders, "texts": list(zip(IDS, TYPES, strict=True))}
    job |= {"tokenizers": list(VOCABULARIES), "words": WORDS}
    program = Path(__file__).with_name("make_encoder_family_references.py")
    run(torch_python(), program, input=json.dumps(job), cwd=root)
    return root


@pytest.mark.parametrize(("family", "head"), CASES)
def test_stored_and_lowered_graphs_match_transformers(saved, tmp_path, kernels, family, head):
    source = saved / family / head
    expected = list(np.load(source / "expected.npz").values())

    stored = GraphEncoder(pull(str(source), tmp_path / "model", precision="fp32") / "model.onnx", threads=1)
    for ours, theirs in zip(stored.run_pairs(IDS, TYPES), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

    lowered = GraphEncoder(pull(str(source), tmp_path / "model") / "model.onnx", threads=1, kernels=kernels)
    assert lowered.kernels == kernels.instruction_set
    for ours, theirs, ids, types in zip(lowered.run_pairs(IDS, TYPES), expected, IDS, TYPES, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02)
        assert (
            head == "token" or cosines(ours, theirs).min() >= 0.9999
        )  # a token's 3 logits may all be near 0
        np.testing.assert_array_equal(ours, *lowered.run_pairs([ids], [types]))


@pytest.mark.parametrize("family", CONFIGS)
def test_a_config_that_transformers_saved_again_builds_the_same_model(saved, tmp_path, family):
    source = shutil.copytree(saved / family / "states", tmp_path / "source")
    first = pull(str(source), tmp_path / "model")
    (source / "resaved.json").replace(source / "config.json")
    second = pull(str(source), tmp_path / "model")
    states = (GraphEncoder(folder / "model.onnx", threads=1).run(IDS[1:2]) for folder in (first, second))
    np.testing.assert_array_equal(*states)


@pytest.mark.parametrize(("family", "head"), [case for case in CASES if case[0] in SHAPES])
def test_the_checkpoints_of_make_test_have_transformers_tensors(saved, family, head):
    shards = (saved / family / head).glob("*.safetensors")
    theirs = {name: tensor.shape for shard in shards for name, tensor in read_tensors(shard).items()}
    assert shapes_of(family, head).items() <= theirs.items()


@pytest.mark.parametrize(("form", "tolerance"), [("zip", 0), ("legacy", 0), ("bfloat16", 0.01)])
def test_torchs_own_pickles_give_the_weights_of_its_safetensors(saved, tmp_path, form, tolerance):
    whole = saved / "bert/vocabulary"
    source = shutil.copytree(whole, tmp_path / "source", ignore=shutil.ignore_patterns("*safetensors*"))
    (source / f"{form}.bin").rename(source / "pytorch_model.bin")
    folders = (pull(str(each), tmp_path / "model", precision="fp32") for each in (source, whole))
    np.testing.assert_allclose(
        *(np.fromfile(each / DATA_FILE, np.float32) for each in folders), rtol=tolerance
    )


@pytest.mark.parametrize("name", VOCABULARIES)
def test_vocab_txt_alone_gives_transformers_ids(saved, tmp_path, name):
    copy_encoder_files(Folder(saved / name), tmp_path)
    tokenizer = Tokenizer(tmp_path / "tokenizer.json")
    ours = [
        list(EmbeddingInputs(tokenizer, 512, Prompts({}, "", True)).texts([words])[0].token_ids)
        for words in WORDS
    ]
    assert ours == json.loads((saved / "token_ids.json").read_text())[name]
