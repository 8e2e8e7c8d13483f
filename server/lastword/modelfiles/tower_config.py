"""A version's vision tower: where its files are, and what `pull` says of it that its graph does not."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from lastword.modelfiles.settings import Settings
from lastword.system.files import read_json

TOWER_FOLDER = "vision"
TOWER_FILE = "tower.json"


@dataclass(frozen=True)
class TowerConfig:
    patch_size: int
    """In pixels, along each side."""
    merge_size: int
    """A square of so many patches along each side becomes one token."""
    entries: tuple[str, ...]
    """For each output, the decoder's norm before which it enters the residual stream.

    The first output takes the place of the tokens' embeddings. Any others, DeepStack's, are added.
    """
    is_bidirectional: bool = False
    """Whether, in the decoder, each token of an image sees all the others."""
    rotary_axes: tuple[int, ...] = ()
    """With M-RoPE, what turns each of the decoder's rotary pairs: 0 is time, 1 the row and 2 the column."""

    def write(self, folder: Path) -> None:
        (folder / TOWER_FILE).write_text(json.dumps(asdict(self)) + "\n")


def read_tower_config(version_folder: Path) -> TowerConfig:
    settings = Settings(read_json(path := version_folder / TOWER_FOLDER / TOWER_FILE), str(path))
    if not set(axes := settings.ids("rotary_axes")) <= {0, 1, 2}:
        raise settings.error("rotary_axes", "must list only 0, 1 and 2")
    return TowerConfig(
        settings.count("patch_size"),
        settings.count("merge_size"),
        tuple(settings.texts("entries")),
        settings.flag("is_bidirectional", False),
        tuple(axes),
    )
