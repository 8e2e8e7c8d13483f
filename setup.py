"""Builds the C operators. Everything else is in pyproject.toml."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("server/lastword/kernels")


class BuildOperators(build_ext):
    def build_extensions(self) -> None:
        """Python's own link flags may name its folder, where every user of a wheel would look for libc."""
        flags = self.compiler.linker_so
        self.compiler.linker_so = [
            each for each in flags if not each.startswith(("-Wl,-rpath,", "-Wl,-rpath="))
        ]
        super().build_extensions()


setup(
    cmdclass={"build_ext": BuildOperators},
    ext_modules=[
        # A plain shared library that ONNX Runtime loads: it needs no Python headers and suits any Python.
        Extension(
            "lastword.kernels._operators",
            sources=sorted(path.as_posix() for path in KERNELS.rglob("*.c")),
            depends=sorted(path.as_posix() for path in KERNELS.rglob("*.h")),
            extra_compile_args=[
                "-std=c11",
                "-O3",
                "-g0",  # Python's own flags ask for debug information, which nearly doubles the time
                "-ffp-contract=off",
                "-fno-math-errno",
                "-fno-trapping-math",  # changes no value, and lets loops with conditions be vectorised
                "-fvisibility=hidden",
            ],
            libraries=["m", "pthread"],
            py_limited_api=True,
            # Without a compiler the server runs the plain decoder. A wheel for others must not come to that.
            optional=not os.environ.get("LASTWORD_REQUIRE_OPERATORS"),
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
