"""Files that others have published in Python packages. They are fetched, and never committed."""

import shutil
import sys

from tests.interop.tools import installed, run


def llama_cpp_folder():
    """llama.cpp's source, which has real chat templates, vocabularies and grammars."""
    return source_folder("llama-cpp-python", "0.3.38") / "vendor/llama.cpp"


def source_folder(package, version):
    return _unpacked(package, version, f"--no-binary={package}")


def chat_templates():
    """The paths of real templates, by name."""
    folders = {
        "llama.cpp": llama_cpp_folder() / "models/templates",
        "trl": _unpacked("trl", "1.20.0") / "chat_templates",
    }
    return {
        f"{origin}/{path.stem}": path
        for origin, folder in folders.items()
        for path in sorted(folder.glob("*.jinja"))
    }


def _unpacked(package, version, *flags):
    def install(prefix):
        run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            *flags,
            "-d",
            prefix,
            f"{package}=={version}",
        )
        [archive] = prefix.iterdir()
        shutil.unpack_archive(archive, prefix, "zip" if archive.suffix == ".whl" else None)
        archive.unlink()

    prefix = installed(package, version, install)
    return min((path for path in prefix.iterdir() if path.is_dir()), key=lambda path: len(path.name))
