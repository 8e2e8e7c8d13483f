"""Checkpoints that have only pytorch_model.bin, or only vocab.txt."""

import contextlib
import pickle
import random

import numpy as np
import pytest
from safetensors.numpy import load_file

from lastword.convert.graph_writer import DATA_FILE
from lastword.convert.pull import pull
from lastword.convert.sources.pickled import read_pickled_tensors
from lastword.core.errors import ModelError
from lastword.text.tokenizer import Tokenizer
from tests.support import pickles
from tests.support.encoders import WIDTH, Embedder, write_bert, write_json, write_modules
from tests.support.tiny import write_checkpoint

MATRIX = {"weight": np.arange(12, dtype=np.float32).reshape(3, 4)}
both_forms = pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])


@both_forms
@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("write", [write_bert, write_checkpoint])
def test_a_pickle_builds_the_same_bytes_as_safetensors(tmp_path, write, shards, legacy):
    source = write(tmp_path / "source")
    expected = pull(str(source), tmp_path / "safe")
    tensors = load_file(source / "model.safetensors")
    (source / "model.safetensors").unlink()
    files = {name: f"part-{index % shards}.bin" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        part = {name: np.asfortranarray(array) for name, array in tensors.items() if files[name] == file}
        pickles.save(source / (file if shards > 1 else "pytorch_model.bin"), part, legacy=legacy)
    if shards > 1:
        write_json(source / "pytorch_model.bin.index.json", {"weight_map": files})
    built = pull(str(source), tmp_path / "pickled")
    assert (built / DATA_FILE).read_bytes() == (expected / DATA_FILE).read_bytes()


def test_a_pickled_dense_module_is_stored_as_safetensors(tmp_path):
    source, weights = write_bert(tmp_path / "source"), np.eye(3, WIDTH, dtype=np.float16)
    plain = Embedder(pull(str(source), tmp_path / "plain")).embed(["a b"])
    dense = {"out_features": 3, "bias": False, "activation_function": "torch.nn.Identity"}
    write_modules(source, ("Pooling", {}), ("Dense", dense))
    pickles.save(source / "2_Dense/pytorch_model.bin", {"linear.weight": weights})
    folder = pull(str(source), tmp_path / "dense")
    assert not list(folder.rglob("*.bin"))
    np.testing.assert_allclose(Embedder(folder).embed(["a b"]), plain[:, :3], atol=1e-6)


@both_forms
def test_a_function_that_the_file_names_is_refused_and_not_called(tmp_path, legacy):
    call = pickles.named("os", "mkdir") + pickles.opcodes((str(tmp_path / "ran"),)) + pickle.REDUCE
    path = pickles.save(tmp_path / "model.bin", MATRIX, legacy=legacy, extra=pickles.opcodes("hook") + call)
    with pytest.raises(ModelError, match=r"model\.bin asks for .os\.mkdir., and lastword reads nothing but"):
        read_pickled_tensors(path)
    assert not (tmp_path / "ran").exists()


@both_forms
@pytest.mark.parametrize(
    "view",
    [
        {"start": 1},
        {"start": -1},
        {"strides": (5, 1)},
        {"strides": (4,)},
        {"shape": (3, 10**9), "strides": (0, 0)},
    ],
)
def test_a_tensor_cannot_reach_outside_its_storage(tmp_path, legacy, view):
    with pytest.raises(ModelError, match="is cut short or damaged"):
        read_pickled_tensors(pickles.save(tmp_path / "model.bin", MATRIX, legacy=legacy, **view))


@both_forms
def test_a_file_that_is_cut_or_garbled_anywhere_is_refused_or_read(tmp_path, legacy):
    path, rng = pickles.save(tmp_path / "model.bin", MATRIX, legacy=legacy), random.Random(0)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(ModelError, match=r"model\.bin is cut short"):
            read_pickled_tensors(path)
        path.write_bytes(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
        with contextlib.suppress(ModelError):
            assert all(tensor.rows(0, 1).size <= 12 for tensor in read_pickled_tensors(path).values())


def test_a_pickle_of_something_else_says_so(tmp_path):
    extra = pickles.opcodes("epoch") + pickles.opcodes(3)
    with pytest.raises(ModelError, match="holds no state_dict"):
        read_pickled_tensors(pickles.save(tmp_path / "model.bin", {}, extra=extra))


VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "owl", "Owl", "##s", "\u2028", "猫", "e"]


def with_vocabulary(folder, text, **settings):
    (write_bert(folder) / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_bytes(text.encode())
    write_json(folder / "tokenizer_config.json", settings)
    return str(folder)


@pytest.mark.parametrize(("start", "newline", "end"), [("", "\n", "\n"), ("\ufeff", "\r\n", "")])
@pytest.mark.parametrize(("settings", "ids"), [({}, [4, 6, 8, 9]), ({"do_lower_case": False}, [5, 6, 8, 1])])
def test_vocab_txt_becomes_a_tokenizer(tmp_path, start, newline, end, settings, ids):
    source = with_vocabulary(tmp_path / "source", start + newline.join(VOCABULARY) + end, **settings)
    folder = pull(source, tmp_path / "model")
    assert list(Embedder(folder).inputs.texts(["Owls猫é"])[0].token_ids) == [2, *ids, 3]
    assert Tokenizer(folder / "tokenizer.json").size == len(VOCABULARY)


@pytest.mark.parametrize(
    ("words", "settings", "complaint"),
    [
        (VOCABULARY[:3], {}, r"vocab\.txt lacks \[SEP\]"),
        (VOCABULARY, {"tokenizer_class": "BertJapaneseTokenizer"}, "is for BertJapaneseTokenizer"),
        (VOCABULARY, {"do_basic_tokenize": False}, "do_basic_tokenize"),
    ],
)
def test_a_vocab_txt_that_we_would_misread_is_refused(tmp_path, words, settings, complaint):
    with pytest.raises(ModelError, match=complaint):
        pull(with_vocabulary(tmp_path / "source", "\n".join(words), **settings), tmp_path / "model")
