"""Runs a version's vision tower, and lets its decoder take what the tower gives."""

from pathlib import Path

from lastword.modelfiles.layout import GRAPH_FILE
from lastword.modelfiles.tower_config import TOWER_FILE, TOWER_FOLDER
from lastword.runtime.stored_graph import data_files, read_graph


def tower_files(version_folder: Path) -> list[Path]:
    """Empty for a version of text alone."""
    if not ((folder := version_folder / TOWER_FOLDER) / TOWER_FILE).exists():
        return []
    return [folder / TOWER_FILE, folder / GRAPH_FILE, *sorted(data_files(read_graph(folder / GRAPH_FILE)))]
