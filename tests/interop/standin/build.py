"""Compiles the C++ here into one library that has every CUDA function that ONNX Runtime imports."""

import hashlib
import importlib.metadata
import re
import sys
from collections import defaultdict
from pathlib import Path

from tests.interop.tools import installed, run

SOURCES = sorted(Path(__file__).parent.glob("*.cc"))
HEADER_WHEELS = ("nvidia-cuda-runtime==13.5.*", "nvidia-cuda-crt==13.5.*")
LIBRARY = "libcudart.so.13"
# The loader opens a file only once, so under all of these names there is one log and one device.
ALIASES = ["libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10"]
CUDA_NAME = re.compile(r"(__cuda|cuda|cublas|curand|cu)[A-Z]\w*")
# These compute. The rest of cuBLAS only manages handles and descriptors.
CUBLAS_LAUNCH = re.compile(r"cublas([SD](ge|copy|scal)\w*|Gemm\w*|LtMatmul|LtMatrixTransform)")


def built() -> Path:
    """The folder for LD_LIBRARY_PATH."""
    runtime = importlib.metadata.distribution("onnxruntime-gpu")
    provider = runtime.locate_file("onnxruntime/capi/libonnxruntime_providers_cuda.so")
    sources = b"".join(path.read_bytes() for path in (*SOURCES, Path(__file__)))
    name = f"standin-{runtime.version}-{hashlib.sha256(sources).hexdigest()[:8]}"
    return installed(name, name, lambda folder: compile_into(folder, cuda_imports(provider)))


def compile_into(folder: Path, imports: dict[str, str]) -> None:
    folder.mkdir()
    (folder / "fillers.c").write_text(fillers(imports))
    (folder / "versions.map").write_text(version_script(imports))
    compiler = ("g++", "-O1", "-Wall", "-Wextra", "-Werror", "-fPIC")
    run(*compiler, "-x", "c", "-c", "fillers.c", cwd=folder)
    link = ("-shared", f"-Wl,-soname,{LIBRARY},--version-script=versions.map", "-o", LIBRARY)
    run(*compiler, "-std=c++17", "-isystem", headers(), *SOURCES, "fillers.o", *link, cwd=folder)
    for alias in ALIASES:
        (folder / alias).symlink_to(LIBRARY)


def headers() -> Path:
    """The wheels hold the real runtime too, which must not end up beside ours."""
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:")
    wheels = installed("cuda-headers", HEADER_WHEELS, lambda to: run(*pip, f"--target={to}", *HEADER_WHEELS))
    return wheels / "nvidia/cu13/include"


def cuda_imports(provider: Path) -> dict[str, str]:
    """Each function's symbol version. The driver's functions have none."""
    listing = run("nm", "--dynamic", "--undefined-only", provider)
    symbols = (line.split()[-1].partition("@") for line in listing.splitlines())
    return {name: version for name, _, version in symbols if CUDA_NAME.fullmatch(name)}


def fillers(imports: dict[str, str]) -> str:
    """C in which every function succeeds. They are weak, so those in runtime.cc take their place."""
    lines = ["void standin_note_launch(const char*);"]
    for name in imports:
        note = f'standin_note_launch("{name}"); ' if CUBLAS_LAUNCH.fullmatch(name) else ""
        lines.append(f"__attribute__((weak)) int {name}(void) {{ {note}return 0; }}")
    return "\n".join(lines) + "\n"


def version_script(imports: dict[str, str]) -> str:
    names = defaultdict(list)
    for name, version in imports.items():
        if version:
            names[version].append(name)
    return "".join(f"{version} {{ {'; '.join(group)}; }};\n" for version, group in names.items())
