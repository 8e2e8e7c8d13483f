"""Pulling the same source twice."""

import json
import os

import pytest

from lastword.convert.pull import pull
from lastword.modelfiles.digests import RECORD_FILE
from lastword.modelfiles.provenance import PROVENANCE_FILE, read_provenance
from lastword.repository.scan import stamp_of
from tests.support.mock_hub import COMMIT, HUB_ID, MockHub
from tests.support.pulling import damage
from tests.support.server import run_lastword
from tests.support.tiny import write_checkpoint
from tests.support.versions import loaded


@pytest.fixture
def source(tmp_path):
    return write_checkpoint(tmp_path / "source")


@pytest.fixture
def again(source, tmp_path):
    """Gives the version's number, with version 1 there already."""
    pull(str(source), tmp_path / "model")
    return lambda **options: int(pull(str(source), tmp_path / "model", reuse=True, **options).name)


def test_a_second_pull_is_up_to_date_and_needs_no_weights(source, tmp_path):
    with MockHub(source, tmp_path / "home") as hub:
        first = run_in_own_repository(hub)
        (hub.snapshot / "model.safetensors").resolve().unlink()
        hub.paths.clear()
        second = run_in_own_repository(hub)
    folder = hub.home / "data/lastword/models/model/1"
    assert first.stdout == second.stdout == f"{folder}\n"
    assert ("Up to date" in first.stderr, "Up to date" in second.stderr) == (False, True)
    assert not hub.fetched_weights
    assert (read_provenance(folder).source, read_provenance(folder).revision) == (HUB_ID, COMMIT)


def run_in_own_repository(hub):
    return run_lastword("pull", HUB_ID, env=hub.env())


def test_other_flags_or_files_make_a_new_version(source, again):
    assert [again(), again(precision="int8"), again(precision="fp16"), again(rope_scale=2)] == [1, 1, 2, 3]
    (source / "generation_config.json").write_text('{"top_k": 3}')
    assert [again(rope_scale=2), again(rope_scale=2)] == [4, 4]


@pytest.mark.parametrize("gone", [(), (PROVENANCE_FILE,), (PROVENANCE_FILE, RECORD_FILE)])
def test_the_same_bytes_make_no_version_and_disturb_no_server(source, again, tmp_path, gone):
    """Earlier releases wrote neither file."""
    for name in gone:
        (tmp_path / "model/1" / name).unlink()
    os.utime(source / "model.safetensors", (0, 0))
    stamp = stamp_of(tmp_path / "model/1")
    assert (again(), stamp_of(tmp_path / "model/1")) == (1, stamp)
    assert [path.name for path in (tmp_path / "model").iterdir()] == ["1"]
    assert read_provenance(tmp_path / "model/1").source == str(source)


def test_a_damaged_version_is_never_up_to_date(again, tmp_path):
    damage(tmp_path / "model/1/model.onnx.data", lambda data: data[::-1])
    assert again() == 2


@pytest.mark.parametrize(
    "content", [None, "", "[]", json.dumps({"source": "a/b", "revision": "c", "new": 1})]
)
def test_provenance_is_no_part_of_the_fingerprint(again, tmp_path, content):
    fingerprint = loaded(folder := tmp_path / "model/1").fingerprint
    damage(folder / PROVENANCE_FILE, None if content is None else lambda _: content.encode())
    assert (loaded(folder).fingerprint, again()) == (fingerprint, 1)
