"""Once a graph is loaded its files may do anything, and while it loads they cannot end the process."""

import os
import shutil

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.errors import ModelError
from lastword.runtime import weight_copies
from lastword.runtime.encoder import GraphEncoder
from lastword.runtime.lowering import lower
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from tests.support import encoders
from tests.support.decoders import TOKENS, assert_same_bits, build, load, logits_after
from tests.support.tiny import FAMILIES, LONGROPE

DECODERS = {"tied": {}, "untied": FAMILIES["mistral"], "head norms": FAMILIES["qwen3"], "longrope": LONGROPE}


@pytest.fixture(params=["disk", "memory"])
def temporary(request, tmp_path, monkeypatch):
    """The only folder for copies. Where it is missing they are made in memory."""
    monkeypatch.setattr(weight_copies, "SMALL_BYTES", 0)
    monkeypatch.setattr(weight_copies, "PLACES", ())
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path / "temporary"))
    if request.param == "disk":
        folder.mkdir()
    return folder


def overwrite(folder):
    """In place, so that a mapping would see it. Truncating would end the tests if one were left."""
    for path in folder.rglob("*"):
        with path.open("r+b") as file:
            file.write(b"\x3c" * path.stat().st_size)


def as_links(folder, target):
    """As a snapshot in the hub's cache is. The graph is written again, as an exporter would."""
    (blobs := target.with_name("blobs")).mkdir()
    ir.save(
        ir.load(folder / "model.onnx"), blobs / "model.onnx", external_data="all", size_threshold_bytes=64
    )
    target.mkdir()
    for blob in blobs.iterdir():
        (target / blob.name).symlink_to(blob)
    return target


@pytest.mark.parametrize("lowered", [False, True], ids=["plain", "paged"])
@pytest.mark.parametrize(
    ("model", "precision"),
    [
        *(("untied", each) for each in ("int8", "int4", "fp16", "fp32")),
        ("tied", "fp32"),
        ("longrope", "int8"),
    ],
)
def test_a_decoder_never_reads_its_files_again(tmp_path, temporary, kernels, model, precision, lowered):
    folder = build(tmp_path, precision, **DECODERS[model])
    loaded = load(folder, kernels if lowered else None, threads=1, hidden_states=True)
    logits, [states] = logits_after(loaded.decoder, TOKENS, [20, 50]), loaded.encoder.run([TOKENS])
    overwrite(folder)
    assert_same_bits(logits_after(loaded.decoder, TOKENS, [20, 50]), logits)
    assert_same_bits(loaded.encoder.run([TOKENS])[0], states)
    assert not list(temporary.glob("*"))


@pytest.mark.parametrize("lowered", [False, True], ids=["stock", "ours"])
@pytest.mark.parametrize("precision", ["int8", "fp16", "fp32"])
def test_an_encoder_never_reads_its_files_again(tmp_path, temporary, kernels, precision, lowered):
    folder = encoders.build(encoders.write_bert(tmp_path / "source"), tmp_path / "1", precision)
    encoder = GraphEncoder(folder / "model.onnx", kernels=kernels if lowered else None, threads=1)
    [before] = encoder.run([range(12)])
    overwrite(folder)
    assert_same_bits(encoder.run([range(12)])[0], before)


def external(name, location="../secret"):
    return ir.ExternalTensor(location, 0, 1024, ir.DataType.FLOAT, shape=ir.Shape([256]), name=name)


def negation(weight, *before):
    return [*before, ir.node("Neg", [weight], outputs=[ir.val(f"-{weight.name}", ir.DataType.FLOAT)])]


def graph_with_weights_in(place, location):
    """Gives -weights, for a true `flag`."""

    def graph(name, inputs=()):
        if place == "constant":
            node = ir.node("Constant", [], {"value": external(name, location)}, outputs=[ir.val(name)])
            nodes, weights = negation(node.outputs[0], node), []
        else:
            weights = [ir.val(name, const_value=external(name, location))]
            nodes = negation(weights[0])
        return ir.Graph(inputs, nodes[-1].outputs, nodes=nodes, initializers=weights, name=name)

    flag = ir.val("flag", ir.DataType.BOOL, [])
    if place == "branch":
        branches = {"then_branch": graph("then"), "else_branch": graph("else")}
        node = ir.node("If", [flag], branches, outputs=[ir.val("chosen", ir.DataType.FLOAT)])
        whole = ir.Graph([flag], node.outputs, nodes=[node], name="whole")
    else:
        whole = graph("whole", [flag])
    whole.opset_imports[""] = 21
    return ir.Model(whole, ir_version=10)


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
def test_weights_are_copied_wherever_a_graph_keeps_them(tmp_path, temporary, place):
    (folder := tmp_path / "1").mkdir()
    np.arange(256, dtype=np.float32).tofile(folder / "data")
    session = open_session(graph_with_weights_in(place, "data"), folder, threads=1)
    overwrite(folder)
    assert session.run(None, {"flag": np.array(True)})[0].tolist() == [-value for value in range(256)]


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link/secret"])
def test_a_graph_cannot_name_a_file_outside_its_folder(tmp_path, place, location):
    (tmp_path / "secret").write_bytes(bytes(1024))
    (folder := tmp_path / "1").mkdir()
    (folder / "link").symlink_to(tmp_path)
    ir.save(graph_with_weights_in(place, location.format(tmp_path)), folder / "model.onnx")
    with pytest.raises(ModelError, match="outside its folder"):
        open_session(read_graph(folder / "model.onnx"), folder, threads=1)


@pytest.mark.parametrize("model", DECODERS)
def test_a_decoder_whose_files_are_links_loads(tmp_path, kernels, model):
    folder = build(tmp_path, **DECODERS[model])
    linked, original = (load(each, kernels) for each in (as_links(folder, tmp_path / "linked"), folder))
    assert linked.why_plain is None
    assert_same_bits(*(logits_after(each.decoder, TOKENS, [50]) for each in (linked, original)))


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_encoder_whose_files_are_links_loads(tmp_path, kernels, link):
    folder = encoders.build(encoders.write_bert(tmp_path / "source"), tmp_path / "1", "int8")
    [expected] = GraphEncoder(folder / "model.onnx", kernels=kernels, threads=1).run([range(12)])
    linked = shutil.copytree(folder, tmp_path / "2", copy_function=link)
    [states] = GraphEncoder(linked / "model.onnx", kernels=kernels, threads=1).run([range(12)])
    assert_same_bits(states, expected)


def test_a_file_that_is_cut_short_in_the_middle_of_a_load_is_an_error(tmp_path, temporary, kernels):
    folder = build(tmp_path)
    lowered = lower(read_graph(folder / "model.onnx"), kernels)
    os.truncate(folder / "model.onnx.data", 5000)
    with pytest.raises(ModelError, match="cut short"):
        pack_all(lowered.matrices)
    with pytest.raises(ModelError, match="cut short"):
        open_session(lowered.model, folder, threads=1, library=kernels.library)
    assert not list(temporary.glob("*"))


@pytest.mark.parametrize("temporary", ["disk"], indirect=True)
def test_copies_that_a_killed_server_left_are_removed(tmp_path, temporary, kernels):
    (temporary / ".lastword-partial-0").mkdir()
    (temporary / ".lastword-partial-0/weights-0").touch()
    (temporary / "another program's").touch()
    load(build(tmp_path), kernels)
    assert [path.name for path in temporary.iterdir()] == ["another program's"]
