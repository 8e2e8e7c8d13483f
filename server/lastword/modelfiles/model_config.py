"""What config.json says of any model, whichever family it is of and whoever wrote its graph."""

from pathlib import Path

from lastword.core.errors import ModelError
from lastword.modelfiles.quantization import check_stored_form
from lastword.modelfiles.settings import Settings

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")


def model_sections(folder: Path) -> list[Settings]:
    """A model that also sees images has its decoder's settings apart, and so has onnxruntime-genai's."""
    config = Settings.read(folder / "config.json")
    return [
        config,
        config.section("text_config"),
        Settings.read(folder / "genai_config.json").section("model"),
    ]


def check_causal(folder: Path) -> None:
    """A cache of keys is right only if no token looks ahead."""
    for config in model_sections(folder):
        config.require("is_causal", True)


def check_buildable(config: Settings) -> None:
    """For the keys that transformers reads for every family."""
    check_stored_form(config)
    config.forbid("per_layer_config")


def read_context_length(folder: Path, configured: int | None) -> int:
    lengths = (config.raw(name) for config in model_sections(folder) for name in _CONTEXT_FIELDS)
    trained = next((length for length in lengths if type(length) is int and length > 1), None)
    if trained is None:
        if configured is None:
            raise ModelError(f"{folder} gives no max_position_embeddings: set context_length in config.pbtxt")
        return configured
    if configured and configured > trained:
        raise ModelError(f"context_length is {configured:,}, but the model has only {trained:,} positions")
    return configured or trained
