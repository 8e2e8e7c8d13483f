"""Choosing a device, with a stand-in for NVIDIA's driver where one is needed."""

import subprocess

import pytest

from lastword.core.errors import ModelError
from lastword.runtime import devices
from lastword.runtime.devices import DeviceChoice, choose_device
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import build, load

DRIVER = """
int cuInit(unsigned flags) {{ return {error}; }}
int cuDeviceGetCount(int *count) {{ *count = 1; return 0; }}
int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
int cuDeviceGet(int *gpu, int index) {{ *gpu = 40 + index; return 0; }}
int cuDeviceGetAttribute(int *value, int attribute, int gpu) {{
    *value = gpu != 40 ? 0 : attribute == 75 ? {capability} / 10 : {capability} % 10;
    return 0;
}}
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """No driver, until this is called to compile one."""
    path = tmp_path / "driver.so"
    monkeypatch.setattr(devices, "_DRIVER", str(path))

    def install(error=0, version=13_000, capability=90):
        source = DRIVER.format(error=error, version=version, capability=capability)
        subprocess.run(["cc", "-shared", "-x", "c", "-", "-o", path], input=source, text=True, check=True)

    return install


def test_auto_takes_the_cpu_in_silence_where_there_is_no_driver(driver, capfd):
    assert choose_device("auto") == DeviceChoice("cpu", "no NVIDIA driver is installed")
    assert capfd.readouterr() == ("", "")


def test_cuda_that_cannot_run_is_an_error_wherever_it_is_asked_for(tmp_path, kernels, driver):
    folder = build(tmp_path)
    for ask in (
        lambda: choose_device("cuda"),
        lambda: load(folder, kernels, device="cuda"),
        lambda: open_session(read_graph(folder / "model.onnx"), folder, threads=1, device="cuda"),
    ):
        with pytest.raises(ModelError, match="CUDA cannot run because no NVIDIA driver"):
            ask()


@pytest.mark.parametrize(
    ("settings", "device_id", "complaint"),
    [
        ({"error": 100}, 0, "finds no GPU"),
        ({}, 1, "no GPU 1 among the 1 visible"),
        ({"version": 12_040}, 0, "only CUDA 12: update it"),
        ({}, 0, r"install (lastword\[cuda\]|onnxruntime-gpu)"),
    ],
)
def test_each_obstacle_is_named(driver, monkeypatch, settings, device_id, complaint):
    driver(**settings)
    monkeypatch.setattr(devices, "_LIBRARIES", ("libabsent.so",))
    assert choose_device("auto", device_id).device == "cpu"
    with pytest.raises(ModelError, match=complaint):
        choose_device("cuda", device_id)


@pytest.mark.skipif(not devices._PROVIDER.exists(), reason="this ONNX Runtime has no CUDA provider")
@pytest.mark.parametrize(
    ("capability", "device"),
    [(70, "cpu"), (75, "cuda"), (87, "cuda"), (90, "cuda"), (100, "cpu"), (120, "cuda"), (130, "cpu")],
    ids=["V100", "T4", "Orin", "H100", "B200", "RTX 5090", "a later one"],
)
def test_a_gpu_is_taken_only_if_the_wheel_has_code_for_it(driver, monkeypatch, capability, device):
    driver(capability=capability)
    monkeypatch.setattr(devices, "_LIBRARIES", ())
    assert choose_device("auto").device == device
    if device == "cpu":
        with pytest.raises(ModelError, match=rf"capability {capability / 10}, .* only for 7.5, 8.0"):
            choose_device("cuda")


@pytest.mark.skipif(choose_device("auto").device == "cuda", reason="here the provider would start")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_fails_to_start_is_no_fall_back(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_cuda_obstacle", lambda device_id: None)
    folder = build(tmp_path)
    with pytest.raises(ModelError, match=r"ONNX Runtime (could not start cuda|cannot load)"):
        open_session(read_graph(folder / "model.onnx"), folder, threads=1, device="cuda")


def test_the_cpu_needs_no_checks_and_no_other_device_exists():
    assert choose_device("cpu").device == "cpu"
    with pytest.raises(ModelError, match="no device 'tpu'"):
        choose_device("tpu")
