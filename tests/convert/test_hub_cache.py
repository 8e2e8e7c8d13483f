"""A file that was never fetched is not absent."""

import math
import shutil

import pytest

from tests.support.encoders import write_bert, write_json, write_modules
from tests.support.mock_hub import HUB_ID, MockHub
from tests.support.tiny import write_checkpoint


@pytest.fixture
def hub(tmp_path):
    folder = write_bert(tmp_path / "hub")
    write_modules(folder, ("Pooling", {"pooling_mode_cls_token": True}))
    for name in ("tokenizer_config.json", "sentence_bert_config.json", "config_sentence_transformers.json"):
        write_json(folder / name, {})
    with MockHub(folder, tmp_path / "home") as hub:
        yield hub


def cache_as_another_program_would(hub, *, without=()):
    shutil.copytree(hub.folder, hub.snapshot, ignore=shutil.ignore_patterns(*without))
    (refs := hub.snapshot.parents[1] / "refs").mkdir()
    (refs / "main").write_text(hub.snapshot.name)


def built_files(hub, result):
    assert result.returncode == 0, result.stderr
    version = hub.home / result.stdout.strip()
    return {str(path.relative_to(version)) for path in version.rglob("*")}


def complaint(result):
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    return line


def test_a_busy_hub_is_asked_again_and_is_never_replaced_by_a_guess(hub):
    cache_as_another_program_would(hub, without=["modules.json", "1_Pooling"])
    hub.refusals = math.inf
    assert "429" in complaint(hub.pull())
    assert hub.listing_count == 4
    assert not (hub.home / "repository").exists()

    hub.refusals = 2
    assert "1_Pooling/config.json" in built_files(hub, hub.pull())


def test_what_a_pull_fetched_serves_without_the_hub_until_a_file_goes(hub):
    (hub.folder / "config_sentence_transformers.json").unlink()  # which only the hub's list can tell
    online = built_files(hub, hub.pull())
    hub.refusals = math.inf
    for offline in (False, True):
        assert built_files(hub, hub.pull(HUB_ID, "--version", 2 + offline, offline=offline)) == online

    (hub.snapshot / "sentence_bert_config.json").unlink()
    assert "sentence_bert_config.json is not in the cache" in complaint(
        hub.pull(HUB_ID, "--version", 4, offline=True)
    )


@pytest.mark.parametrize("name", ["modules.json", "sentence_bert_config.json"])
def test_offline_a_download_that_lacks_a_usual_file_is_refused(hub, name):
    cache_as_another_program_would(hub, without=[name])
    assert f"{name} is not in the cache" in complaint(hub.pull(offline=True))


def test_offline_a_download_with_the_usual_files_is_pulled_with_a_warning(tmp_path):
    folder = write_checkpoint(tmp_path / "hub", architectures=["LlamaForCausalLM"])
    write_json(folder / "tokenizer_config.json", {})
    with MockHub(folder, tmp_path / "home") as hub:
        cache_as_another_program_would(hub)
        assert "generation_config.json is not in the cache" in complaint(hub.pull(offline=True))

        # As transformers notes that the hub had no such file.
        write_json(hub.snapshot.parents[1] / ".no_exist" / hub.snapshot.name / "generation_config.json", "")
        result = hub.pull(offline=True)
    assert "model.onnx" in built_files(hub, result)
    assert "cannot say whether" in result.stderr
