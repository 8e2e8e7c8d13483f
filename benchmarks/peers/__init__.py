"""The folder that holds the peers. The other modules here, but for `__main__`, run on the peers' Python."""

from dataclasses import dataclass
from pathlib import Path

HUB_IDS = {
    "135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "1B-A400M": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "3B": "HuggingFaceTB/SmolLM3-3B",
}
SIZES = tuple(HUB_IDS)
USUAL_SIZES = ("1.7B", "360M")
GGUF_TYPES = {"int8": "Q8_0", "int6": "Q8_0", "int4": "Q4_0"}


def name_of(size: str) -> str:
    return Path(HUB_IDS[size]).name.removesuffix("-Instruct").removesuffix("-instruct")


@dataclass(frozen=True)
class Peers:
    folder: Path

    @property
    def llama_server(self) -> Path:
        return self.folder / "llama-server"

    @property
    def python(self) -> Path:
        return self.folder / "venv/bin/python"

    def gguf(self, size: str, precision: str) -> Path:
        return self.folder / f"{name_of(size)}.{GGUF_TYPES[precision]}.gguf"

    def script(self, name: str) -> list[Path]:
        return [self.python, Path(__file__).with_name(f"{name}.py")]
