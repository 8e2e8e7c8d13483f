"""Decides between the CPU and a GPU. CUDA that was asked for either runs or is an error."""

import ctypes
import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from lastword.core.errors import ModelError, first_line, quoted
from lastword.runtime.gpu_code import code_in

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

_DRIVER = "libcuda.so.1"
_DRIVER_VERSION = 13_000  # CUDA 13.0, which ONNX Runtime's wheel is built with
# What the CUDA provider is linked to.
_LIBRARIES = ("libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libcurand.so.10")
_PROVIDER = Path(ort.__file__).parent / "capi/libonnxruntime_providers_cuda.so"
_CAPABILITY = (75, 76)  # the driver's attributes for its major and minor parts


@dataclass(frozen=True)
class DeviceChoice:
    device: str
    """Either "cpu" or "cuda"."""
    reason: str


def choose_device(wanted: str, device_id: int = 0) -> DeviceChoice:
    """`wanted` is "auto", "cpu" or "cuda"."""
    if wanted != "auto":
        check_device(wanted, device_id)
        return DeviceChoice(wanted, "it was asked for")
    if obstacle := _cuda_obstacle(device_id):
        return DeviceChoice("cpu", obstacle.cause)
    return DeviceChoice("cuda", f"GPU {device_id} and NVIDIA's libraries are present")


def check_device(device: str, device_id: int) -> None:
    if device not in PROVIDERS:
        raise ModelError(f"there is no device {quoted(device)}: choose cpu or cuda")
    if device == "cuda" and (obstacle := _cuda_obstacle(device_id)):
        raise ModelError(f"CUDA cannot run because {obstacle.cause}: {obstacle.remedy}, or use the CPU")


def lacked_cudnn(error: BaseException | None) -> bool:
    """Whether that is why a graph failed. Only a run can tell: ONNX Runtime fuses most such nodes away."""
    return error is not None and ("cuDNN is unavailable" in str(error) or lacked_cudnn(error.__cause__))


def _capability(device_id: int) -> tuple[int, int]:
    driver, gpu, major, minor = ctypes.CDLL(_DRIVER), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGet(ctypes.byref(gpu), device_id)
    for part, attribute in zip((major, minor), _CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, gpu)
    return major.value, minor.value


@dataclass(frozen=True)
class _Obstacle:
    cause: str
    remedy: str


def _cuda_obstacle(device_id: int) -> _Obstacle | None:
    """The driver is asked first, so a machine without one loads nothing large and prints nothing."""
    return _driver_obstacle(device_id) or _library_obstacle() or _code_obstacle(device_id)


def _driver_obstacle(device_id: int) -> _Obstacle | None:
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return _Obstacle("no NVIDIA driver is installed", "install one (a container also needs --gpus)")
    count, version = ctypes.c_int(), ctypes.c_int()
    if error := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return _Obstacle(f"NVIDIA's driver finds no GPU (error {error})", "check nvidia-smi")
    if not 0 <= device_id < count.value:
        return _Obstacle(f"there is no GPU {device_id} among the {count.value} visible", "choose another")
    driver.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _DRIVER_VERSION:
        return _Obstacle(
            f"NVIDIA's driver supports only CUDA {version.value // 1000}", "update it for CUDA 13"
        )
    return None


def _library_obstacle() -> _Obstacle | None:
    if PROVIDERS["cuda"] not in ort.get_available_providers():
        return _Obstacle("this ONNX Runtime was built without it", "install onnxruntime-gpu in its place")
    with redirect_stdout(io.StringIO()):  # it prints what it misses, which we report below
        ort.preload_dlls()
    try:
        for library in _LIBRARIES:
            ctypes.CDLL(library)
    except OSError as error:
        return _Obstacle(f"a library is missing ({first_line(error)})", "install lastword[cuda]")
    return None


def _code_obstacle(device_id: int) -> _Obstacle | None:
    """Without code for the GPU a model would load, and then fail in its first kernel."""
    major, minor = _capability(device_id)
    if any(code.runs_on((major, minor)) for code in code_in(_PROVIDER)):
        return None
    built = ", ".join("{}.{}".format(*code.capability) for code in sorted(code_in(_PROVIDER)))
    return _Obstacle(
        f"GPU {device_id} has compute capability {major}.{minor}, and ONNX Runtime has code only for {built}",
        "install an onnxruntime-gpu that was built for it",
    )
