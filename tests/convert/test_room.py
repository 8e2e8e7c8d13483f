"""A model that will not fit. A local server plays the hub, and claims that a tiny model is large."""

import resource
import shutil

import huggingface_hub
import pytest

from lastword.convert.pull import pull
from lastword.modelfiles.layout import PRECISIONS
from tests.support.encoders import write_bert, write_modules
from tests.support.mock_hub import HUB_ID, MockHub
from tests.support.pulling import complaint_about
from tests.support.server import run_lastword
from tests.support.tiny import write_checkpoint

GB = 10**9


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Of eight billion weights, in two shards."""
    with MockHub(write_checkpoint(tmp_path / "hub", shards=2, dtype="bfloat16"), tmp_path / "home") as hub:
        hub.sizes = {f"model-{index}.safetensors": 8 * GB for index in range(2)}
        endpoint = hub.env()["HF_ENDPOINT"]
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(endpoint).model_info)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub.home / "cache"))
        yield hub


@pytest.fixture
def machine(monkeypatch):
    def machine(*, memory, disk):
        usage = shutil.disk_usage("/")._replace(free=disk * GB)
        monkeypatch.setattr("lastword.convert.room.memory_limit", lambda: memory * GB)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)

    return machine


@pytest.mark.parametrize(
    ("memory", "disk", "precision", "complaint", "remedy"),
    [
        (8, 99, None, "at int8 needs about 8.5 GB of memory, and this machine has 8.0 GB", "int6 would fit"),
        (6, 99, None, "of memory", "--precision int4 would fit"),
        (12, 99, "fp32", "at fp32 needs about 32.3 GB of memory", "--precision int8 would fit"),
        (2, 99, None, "of memory", "no precision would fit, so choose a smaller model"),
        (99, 30, "fp16", "needs about 32.0 GB on the disk of", "--precision int8 would fit"),
        (99, 10, None, "which has 10.0 GB free", "make room"),
    ],
)
def test_it_is_refused_before_its_download(
    hub, machine, tmp_path, memory, disk, precision, complaint, remedy
):
    machine(memory=memory, disk=disk)
    line = complaint_about(HUB_ID, tmp_path, precision=precision, check_memory=True)
    assert (complaint in line, remedy in line, hub.fetched_weights) == (True, True, set()), line


def test_a_model_may_be_built_for_a_larger_machine_and_what_is_fetched_needs_no_more_room(
    hub, machine, tmp_path
):
    machine(memory=1, disk=30)
    pull(HUB_ID, tmp_path / "model")
    machine(memory=1, disk=10)
    assert pull(HUB_ID, tmp_path / "model").name == "2"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_precision_has_its_own_estimate(hub, machine, tmp_path, precision):
    machine(memory=1, disk=99)
    assert f"at {precision} needs" in complaint_about(
        HUB_ID, tmp_path, precision=precision, check_memory=True
    )


def test_run_checks_the_memory(hub):
    hub.sizes["model-0.safetensors"] = 10**6 * GB
    [line] = run_lastword("run", HUB_ID, "Hi", env=hub.env(), input="").stderr.splitlines()
    assert ("of memory" in line, hub.fetched_weights) == (True, set())


def test_a_disk_that_fills_during_a_download_is_not_taken_for_the_network(hub, tmp_path):
    """A limit on the size of files stands in for the disk."""
    hub.sizes, limits = {}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        line = complaint_about(HUB_ID, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert line.startswith(f"the disk of {hub.home}/cache is too full")


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_an_embedder_is_judged_at_its_own_usual_precision(hub, machine, tmp_path, kind):
    if kind == "encoder":
        hub.folder = write_bert(tmp_path / "bert", dtype="float16")
        hub.sizes = {"model.safetensors": 16 * GB}
    write_modules(hub.folder, ("Pooling", {"pooling_mode": "mean"}))
    machine(memory=12, disk=99)
    line = complaint_about(HUB_ID, tmp_path, check_memory=True)
    assert ("at fp16 needs about 16.3 GB" in line, "--precision int8 would fit" in line) == (True, True), line
