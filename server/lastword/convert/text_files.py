"""The small files that go with a graph: its settings, tokenizer, chat templates and pooling.

They are checked as they are copied, so that a bad one costs no download of the weights.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

import safetensors.numpy

from lastword.convert.sources import Source, required_file
from lastword.convert.sources.checkpoint import PICKLED, SAFETENSORS
from lastword.convert.sources.pickled import read_pickled_tensors
from lastword.modelfiles import templates, tokenizer_config
from lastword.modelfiles.generation import read_generation_config
from lastword.modelfiles.model_config import check_causal
from lastword.modelfiles.modules import MODULES_FILE, read_modules
from lastword.system.files import check_not_lfs_pointer, read_json
from lastword.text.chat_template import read_chat_template
from lastword.text.tokenizer import MISSING_TOKENIZER_REMEDY, Tokenizer
from lastword.text.wordpiece import VOCABULARY_FILE, tokenizer_of_vocabulary


def copy_decoder_files(source: Source, folder: Path) -> None:
    _copy_files(source, folder, ("config.json", "genai_config.json", "generation_config.json"))
    check_causal(folder)
    read_generation_config(folder, context_length=0)
    tokenizer = _copy_tokenizer(source, folder)
    _copy_files(source, folder, sorted(filter(templates.is_template_file, source.names())))
    read_chat_template(folder, tokenizer)
    _copy_modules(source, folder)  # a decoder may embed too


def copy_encoder_files(source: Source, folder: Path) -> None:
    _copy_files(source, folder, ["config.json"])
    if not source.file("tokenizer.json") and (vocabulary := source.file(VOCABULARY_FILE)):
        _write_tokenizer(source, folder, vocabulary)
    else:
        _copy_tokenizer(source, folder)
    _copy_modules(source, folder)


def _copy_tokenizer(source: Source, folder: Path) -> Tokenizer:
    required_file(source, "tokenizer.json", MISSING_TOKENIZER_REMEDY)
    _copy_files(source, folder, ("tokenizer.json", *tokenizer_config.FILES))
    return Tokenizer(folder / "tokenizer.json")


def _write_tokenizer(source: Source, folder: Path, vocabulary: Path) -> None:
    check_not_lfs_pointer(vocabulary)
    _copy_files(source, folder, tokenizer_config.FILES)
    (folder / "tokenizer.json").write_text(tokenizer_of_vocabulary(vocabulary, folder), encoding="utf-8")
    Tokenizer(folder / "tokenizer.json")


def _copy_modules(source: Source, folder: Path) -> None:
    """sentence-transformers' files."""
    _copy_files(
        source, folder, (MODULES_FILE, "sentence_bert_config.json", "config_sentence_transformers.json")
    )
    for module in read_modules(path) if (path := source.file(MODULES_FILE)) else ():
        if module.folder != ".":
            weights = f"{module.folder}/{SAFETENSORS}"
            _copy_files(source, folder, (f"{module.folder}/config.json", weights))
            if not source.file(weights) and (pickled := source.file(f"{module.folder}/{PICKLED}")):
                _save_as_safetensors(pickled, folder / weights)


def _save_as_safetensors(pickled: Path, path: Path) -> None:
    """So that a server never reads a pickle."""
    stored = read_pickled_tensors(pickled)
    tensors = {name: tensor.rows(0, tensor.shape[0]) for name, tensor in stored.items() if tensor.shape}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(safetensors.numpy.save(tensors))


def _copy_files(source: Source, folder: Path, names: Iterable[str]) -> None:
    """Those that the source has."""
    for name in names:
        if path := source.file(name):
            check_not_lfs_pointer(path)
            if name.endswith(".json") and name != MODULES_FILE:
                read_json(path)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
