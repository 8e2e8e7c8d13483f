"""Which stored version a SOURCE means, and `ls` and `rm`."""

import click
import pytest
from click.testing import CliRunner

from lastword.cli import main
from lastword.cli.own_repository import provide, unclaimed_name
from lastword.convert.pull import pull
from lastword.modelfiles.provenance import PROVENANCE_FILE, Provenance, record_provenance
from tests.support.encoders import write_bert
from tests.support.tiny import write_checkpoint


@pytest.fixture
def source(tmp_path):
    return write_checkpoint(tmp_path / "llama", architectures=["LlamaForCausalLM"])


@pytest.fixture
def root(tmp_path, source):
    """`llama` has int8 and then fp16."""
    for precision in (None, "fp16"):
        pull(str(source), tmp_path / "models/llama", precision=precision)
    return tmp_path / "models"


def lastword(root, *arguments):
    return CliRunner().invoke(main, [*arguments, "--model-repository", str(root)])


def test_ls_shows_each_version_with_what_is_known_of_it(root, source, tmp_path):
    bert = pull(str(write_bert(tmp_path / "bert")), root / "bert")
    record_provenance(bert, Provenance("owner/\x1b[2Jbert", "0123456789", precision="fp16"))
    (root / "llama/2" / PROVENANCE_FILE).unlink()  # as in a version from an earlier release
    rows = [line.split() for line in lastword(root, "ls").stdout.splitlines()[1:]]
    assert [(name, precision, *rest) for name, _, _, precision, _, *rest in rows] == [
        ("bert:1", "fp16", "owner/[2Jbert", "0123456"),
        ("llama:1", "int8", str(source), "-"),
        ("llama:2", "-", "-", "-"),
    ]
    size = sum(path.stat().st_size for path in (root / "llama/1").iterdir())
    assert (rows[1][1:3], rows[1][4]) == ([str(round(size / 1000)), "kB"], "generate")


def test_ls_with_nothing_stored_says_how_to_begin(tmp_path):
    result = lastword(tmp_path / "none", "ls")
    assert (result.exit_code, result.stdout, "lastword run" in result.stderr) == (0, "", True)


def test_rm_takes_a_version_or_a_whole_model(root):
    (root / "llama/config.pbtxt").touch()
    assert lastword(root, "rm", "llama:1").stdout.startswith("Removed llama:1 (")
    assert sorted(path.name for path in (root / "llama").iterdir()) == ["2", "config.pbtxt"]
    assert lastword(root, "rm", "llama").exit_code == 0
    assert not list(root.iterdir())


def test_rm_takes_a_source_and_leaves_that_itself(root, source):
    assert lastword(root, "rm", str(source)).exit_code == 0
    assert (list(root.iterdir()), (source / "model.safetensors").exists()) == ([], True)


def test_rm_of_a_link_leaves_what_it_leads_to(root):
    (root / "linked").symlink_to(root / "llama")
    (root / "llama/3").symlink_to(root / "llama/1")
    assert lastword(root, "rm", "llama:3", "linked").exit_code == 0
    assert [path.name for path in root.iterdir()] == ["llama"]
    assert sorted(path.parent.name for path in root.glob("llama/*/model.onnx")) == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("lama", "did you mean llama?"),
        ("LLaMA", "did you mean llama?"),
        ("llama:7", "has no version '7'; it has 1, 2"),
        ("llama:", "has no version ''"),
        ("..", "there is no model"),
        ("", "there is no model"),
        ("photos", "holds no model's files"),
    ],
)
def test_with_one_wrong_name_rm_removes_nothing(root, name, complaint):
    (root / "photos/2024").mkdir(parents=True)
    before = sorted(root.rglob("*"))
    result = lastword(root, "rm", "llama:1", name)
    assert (result.exit_code, complaint in result.stderr, sorted(root.rglob("*"))) == (1, True, before)


def test_a_source_or_a_name_means_its_newest_version_of_that_precision(root, source):
    pull(str(source), root / "stretched", rope_scale=2, version=9)
    asked = [
        (str(source), None),
        (str(source), "int8"),
        ("llama", None),
        ("llama:1", None),
        ("llama", "int8"),
    ]
    assert [provide(root, *each).folder for each in asked] == [root / "llama" / number for number in "21211"]
    with pytest.raises(click.ClickException, match=f"not stored at fp32: give {source}"):
        provide(root, "llama", "fp32")


def test_a_folder_that_has_changed_is_built_again(root, source):
    (source / "generation_config.json").write_text('{"top_k": 3}')
    assert provide(root, str(source), None).folder == root / "llama/3"


def test_another_owners_model_does_not_become_a_version_of_its_namesake(root, source):
    assert [unclaimed_name(root, each) for each in (str(source), "other/Llama")] == ["llama", "llama-2"]
