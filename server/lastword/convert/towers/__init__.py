"""A vision tower is a file here, found by config.json's `model_type`. idefics3.py is the one to read first.

It is built beside the decoder, whose graph is the same with it as without.
"""

import importlib
import pkgutil
import re
import shutil
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from lastword.convert.graph_writer import DATA_FILE, GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.sources import Source
from lastword.convert.sources.adapted import Adapted
from lastword.convert.sources.checkpoint import Checkpoint, checked_shards
from lastword.convert.sources.tensors import read_tensors
from lastword.modelfiles.processor_config import PROCESSOR_FILES, read_processor_config
from lastword.modelfiles.settings import Settings
from lastword.modelfiles.tower_config import TOWER_FOLDER, TowerConfig


class TowerFamily(Protocol):
    """What each file defines."""

    MODEL_TYPES: tuple[str, ...]
    TENSORS: str
    """A regular expression for the names of the tower's tensors. The decoder's family skips them."""

    def read_config(self, settings: Settings, images: Settings, decoder: DecoderConfig) -> Any:
        """From config.json and the image processor's settings. Its `vit` is a VitConfig."""

    def build(self, builder: Builder, config: Any) -> TowerConfig: ...


def build_tower(
    source: Source, folder: Path, settings: Settings, decoder: DecoderConfig, precision: str
) -> None:
    """Does nothing unless the source has a tower that we know, with its weights and its processor's files."""
    family = find_tower(settings.text("model_type"))
    files = {name: path for name in PROCESSOR_FILES if family and (path := source.file(name))}
    if family is None or not files:
        return
    copies = [shutil.copyfile(path, folder / name) for name, path in files.items()]
    config = family.read_config(settings, read_processor_config(folder).images, decoder)
    if not _has_tensors(source, family.TENSORS):  # only now, since that fetches the weights
        for copy in copies:
            copy.unlink()
        return
    checkpoint = Checkpoint(source)
    if isinstance(source, Adapted):
        checkpoint.merge(source.read_lora(), tied_head=decoder.tied_head)
    checkpoint.skip(f"^(?!.*({family.TENSORS}))")

    # Fewer than 8 bits need calibration, and a tower has no inputs of its own to be calibrated on.
    precision = {"fp32": "fp32", "fp16": "fp16", "bf16": "fp16"}.get(precision, "int8")
    (folder := folder / TOWER_FOLDER).mkdir()
    with (folder / DATA_FILE).open("wb") as data_file:
        graph = GraphWriter(data_file)
        with tqdm(range(config.vit.layers), desc="Building its tower", unit="layer", disable=None) as layers:
            family.build(Builder(graph, checkpoint, precision, layers), config).write(folder)
    checkpoint.check_all_read()
    graph.save(folder)


def _has_tensors(source: Source, pattern: str) -> bool:
    """A model that was tuned on text is sometimes saved without its tower, but with all its settings."""
    return any(re.search(pattern, name) for shard in checked_shards(source) for name in read_tensors(shard))


def find_tower(model_type: str) -> TowerFamily | None:
    for file in pkgutil.iter_modules(__path__):
        family: TowerFamily = importlib.import_module(f"{__name__}.{file.name}")
        if model_type in family.MODEL_TYPES:
            return family
    return None
