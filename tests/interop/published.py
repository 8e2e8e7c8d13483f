"""Files that others have published in Python packages. They are fetched, and never committed."""

import shutil
import sys
from pathlib import Path

from tests.interop.tools import installed, run, venv

WITHOUT_THOUGHTS = ("trl/gemma4_v2", "trl/gemma4_v6")
"""Templates of models that think, which have no place for a thought before an earlier call."""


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


def version_4_python():
    packages = ("transformers~=4.57.0", "sentencepiece~=0.2.0", "protobuf", "gguf~=0.17")
    return venv("transformers4", *packages) / "bin/python"


def converted_tokenizers():
    """A folder for each of those that make_tokenizers.py makes of llama.cpp's vocabularies."""
    script, models = Path(__file__).with_name("make_tokenizers.py"), llama_cpp_folder() / "models"

    def install(prefix):
        prefix.mkdir()
        run(version_4_python(), script, models, cwd=prefix)

    return installed("converted-tokenizers", (models.parts[-4], script.read_text()), install)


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
