"""lastword's builds of SmolLM2, which are kept between runs."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.peers import hub_id
from lastword.convert.pull import pull
from lastword.modelfiles.layout import versions_in
from lastword.text.chat_template import read_chat_template
from lastword.text.tokenizer import Tokenizer

MODELS_OPTION = click.option(
    "--models",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="build/benchmarks/models",
    help="Where lastword's builds are kept, as s135, s360-int4 and so on. Missing ones are built.",
)


class Model:
    def __init__(self, models: Path, size: str, precision: str) -> None:
        self.size, self.precision = size, precision
        folder = models / f"s{size.removesuffix('M')}{'' if precision == 'int8' else f'-{precision}'}"
        if not versions_in(folder):
            pull(hub_id(size), folder, precision=precision)
        self._version = folder / str(max(versions_in(folder)))
        self._tokenizer = Tokenizer(self._version / "tokenizer.json")
        self._template = read_chat_template(self._version, self._tokenizer)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def encode_chat(self, messages: Sequence[tuple[str, str]], opening: str) -> list[int]:
        turns = [{"role": role, "content": content} for role, content in messages]
        return self._template.encode(turns, {}) + self.encode(opening)

    @contextmanager
    def repository(self, *speculation: str) -> Iterator[Path]:
        """Holds this model once for each setting of `speculation`, and under that name."""
        with tempfile.TemporaryDirectory() as root:
            for setting in speculation:
                Path(root, setting).mkdir()
                Path(root, setting, "1").symlink_to(self._version)
                parameter = f'parameters {{ key: "speculation" value {{ string_value: "{setting}" }} }}'
                Path(root, setting, "config.pbtxt").write_text(f"max_batch_size: 64\n{parameter}\n")
            yield Path(root)

    def multiply_adds_per_prompt_token(self) -> int:
        """In the linear layers. Only a prompt's last token goes on from the last attention."""
        config = json.loads((self._version / "config.json").read_bytes())
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        cached = 2 * config["num_key_value_heads"] * width // config["num_attention_heads"]
        before_attention, after = width + cached, width + 3 * config["intermediate_size"]
        return width * (layers * before_attention + (layers - 1) * after)
