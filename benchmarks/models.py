"""lastword's builds of the models, which are kept between runs."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.peers import HUB_IDS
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
            pull(HUB_IDS[size], folder, precision=precision)
        self.version = folder / str(max(versions_in(folder)))
        self._tokenizer = Tokenizer(self.version / "tokenizer.json")
        self._template = read_chat_template(self.version, self._tokenizer)
        self._config = json.loads((self.version / "config.json").read_bytes())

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
                Path(root, setting, "1").symlink_to(self.version)
                parameter = f'parameters {{ key: "speculation" value {{ string_value: "{setting}" }} }}'
                Path(root, setting, "config.pbtxt").write_text(f"max_batch_size: 64\n{parameter}\n")
            yield Path(root)

    def multiply_adds_per_prompt_token(self) -> int:
        """In the linear layers. Only a prompt's last token goes on from the last attention."""
        layers = self._config["num_hidden_layers"]
        before_attention, after = self._weights_of_a_layer("num_experts_per_tok")
        return layers * before_attention + (layers - 1) * after

    def share_read_per_token(self) -> float:
        """Of the weights: all but those of the experts that it does not choose. The embedding is the head."""
        layers = self._config["num_hidden_layers"]
        head = self._config["vocab_size"] * self._config["hidden_size"]
        read, held = (
            head + layers * sum(self._weights_of_a_layer(experts))
            for experts in ("num_experts_per_tok", "num_local_experts")
        )
        return read / held

    def _weights_of_a_layer(self, experts: str) -> tuple[int, int]:
        """Before attention, and after it. `experts` names the setting that counts its MLPs, if any."""
        config, width = self._config, self._config["hidden_size"]
        cached = 2 * config["num_key_value_heads"] * width // config["num_attention_heads"]
        mlps = 3 * config["intermediate_size"] * config.get(experts, 1)
        return width * (width + cached), width * (width + mlps)
