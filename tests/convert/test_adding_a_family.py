"""A family is one file in convert/families, and nothing else names it."""

import importlib
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest

from lastword.convert import families
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.pull import pull
from tests.support.encoders import write_bert
from tests.support.families import CASES
from tests.support.pulling import complaint_about, graph_bytes
from tests.support.tiny import FAMILIES, LLAMA, llama_tensors, write_checkpoint


@pytest.mark.parametrize(("original", "write"), [("llama", write_checkpoint), ("bert", write_bert)])
def test_a_new_file_is_found_by_its_model_type(tmp_path, monkeypatch, request, original, write):
    code = Path(families.__file__).with_name(f"{original}.py").read_text()
    (tmp_path / "novel.py").write_text(f"{code}\nMODEL_TYPES = ('brand-new',)\n")
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    request.addfinalizer(lambda: sys.modules.pop(f"{families.__name__}.novel", None))
    old, new = (
        pull(str(write(tmp_path / "sources" / name, model_type=name)), tmp_path / "models" / name)
        for name in (original, "brand-new")
    )
    assert graph_bytes(new) == graph_bytes(old)


def test_every_decoder_family_has_a_case():
    """Which is what compares it with transformers, and its lowered graph with its stored one."""
    files = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    modules = {importlib.import_module(file.name) for file in files}
    tested = {families.find_family(config["model_type"], DecoderConfig) for config in CASES.values()}
    assert tested == {module for module in modules if issubclass(module.Config, DecoderConfig)}


def test_only_the_family_that_knows_a_tensor_may_leave_it_out(tmp_path):
    def with_vision(family):
        tensors = llama_tensors(LLAMA | FAMILIES[family]) | {"vision_tower.weight": np.ones(2, np.float32)}
        return write_checkpoint(tmp_path / family, tensors=tensors, **FAMILIES[family])

    text_alone = write_checkpoint(tmp_path / "text", **FAMILIES["gemma3"])
    one, other = (pull(str(source), tmp_path / "model") for source in (with_vision("gemma3"), text_alone))
    assert graph_bytes(one) == graph_bytes(other)
    assert "has vision_tower.weight, for which" in complaint_about(with_vision("llama"), tmp_path)
