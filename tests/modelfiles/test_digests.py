import os
import shutil
import subprocess
import threading

import pytest

from lastword.core.errors import ModelError
from lastword.modelfiles.digests import RECORD_FILE, HeadStart
from tests.support.encoders import word_tokenizer, write_bert, write_modules
from tests.support.pulling import damage
from tests.support.server import Server
from tests.support.versions import loaded, pulled

FILES = {"generation_config.json": {"top_k": 5}, "chat_template.jinja": "{{ messages[0].content }}!"}


@pytest.fixture
def folder(tmp_path):
    return pulled(tmp_path / "model", FILES)


def zeros_at_the_end(data):
    return data[: len(data) * 3 // 4].ljust(len(data), b"\0")


@pytest.mark.parametrize(
    ("file", "change", "complaint"),
    [
        ("model.onnx.data", zeros_at_the_end, "has changed since it was pulled"),
        ("tokenizer.json", lambda data: word_tokenizer().to_str().encode(), "has changed"),
        ("chat_template.jinja", lambda data: data[:-1], "has changed"),
        ("generation_config.json", None, "is missing"),
        (RECORD_FILE, lambda data: b"", "is empty"),
        (RECORD_FILE, lambda data: data[:30], "is not a SHA-256 digest"),
        (RECORD_FILE, lambda data: data.replace(b"  config", b"  ../1/config"), "a file of this version"),
    ],
)
def test_a_file_that_is_not_what_pull_wrote_is_named(folder, file, change, complaint):
    damage(folder / file, change)
    with pytest.raises(ModelError, match=f"{file}.*{complaint}"):
        loaded(folder)


def test_an_embedders_modules_are_checked_too(tmp_path):
    def write(source):
        write_modules(source, ("Pooling", {"pooling_mode": "cls"}))
        return write_bert(source)

    folder = pulled(tmp_path / "model", write=write)
    damage(folder / "1_Pooling/config.json", lambda data: data.replace(b"cls", b"max"))
    with pytest.raises(ModelError, match=r"1_Pooling/config\.json has changed"):
        loaded(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_be_edited_once_its_line_is_gone(folder, encoding):
    (folder / "generation_config.json").write_text('{"top_k": 7}')
    lines = [line for line in (folder / RECORD_FILE).read_text().splitlines() if "generation" not in line]
    (folder / RECORD_FILE).write_text("\r\n".join([*lines, ""]), encoding)
    assert loaded(folder).default_sampling.top_k == 7


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="there is no sha256sum")
def test_sha256sum_checks_the_record_and_writes_it_anew(folder):
    subprocess.run(["sha256sum", "--check", "--strict", RECORD_FILE], cwd=folder, check=True)
    (folder / "generation_config.json").write_text('{"top_k": 7}')
    subprocess.run(f"sha256sum * > {RECORD_FILE}", shell=True, cwd=folder, check=True)
    assert loaded(folder).default_sampling.top_k == 7


def test_the_record_is_no_part_of_the_fingerprint(folder):
    with_record = loaded(folder).fingerprint
    (folder / RECORD_FILE).unlink()
    assert loaded(folder).fingerprint == with_record


def test_a_head_start_serves_one_load(folder):
    head_start = HeadStart(weights := folder / "model.onnx.data")
    assert loaded(folder, head_start).fingerprint == loaded(folder).fingerprint
    assert head_start.take(weights) is None


def test_a_write_after_a_head_start_is_noticed_though_the_size_and_time_are_put_back(folder):
    before, threads = (weights := folder / "model.onnx.data").stat(), {*threading.enumerate()}
    head_start = HeadStart(weights)
    for thread in {*threading.enumerate()} - threads:
        thread.join()
    damage(weights, zeros_at_the_end)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ModelError, match="has changed since it was pulled"):
        loaded(folder, head_start)


def test_damaged_weights_are_noticed_at_start_up(folder):
    damage(folder / "model.onnx.data", zeros_at_the_end)
    with Server("--model-repository", folder.parents[1]) as server:
        assert "model.onnx.data has changed" in server.models()["model"].state_reason


def test_at_start_up_a_whole_version_serves_in_place_of_half_a_copy(folder):
    shutil.copytree(folder, folder.with_name("2"), ignore=shutil.ignore_patterns("*.jinja"))
    with Server("--model-repository", folder.parents[1]) as server:
        model = server.models()["model"]
    assert (model.versions, "2/chat_template.jinja is missing" in model.state_reason) == ([1], True)
