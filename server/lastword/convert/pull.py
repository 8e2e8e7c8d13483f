"""Turns a checkpoint or an export into the next version of a model, by whichever way suits it."""

import json
from pathlib import Path

from tqdm import tqdm

from lastword.convert.blocks import Blocks
from lastword.convert.decoder_graph import write_decoder
from lastword.convert.encoder import build_encoder, is_encoder
from lastword.convert.exports import copy_graph, find_export
from lastword.convert.families import FAMILIES, read_architecture
from lastword.convert.graph_writer import DATA_FILE, GraphWriter
from lastword.convert.layers.rope import RopeChange
from lastword.convert.optimum import export_with_optimum
from lastword.convert.sources import Source, required_file
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.convert.sources.hub import open_source
from lastword.convert.staging import staged
from lastword.convert.text_files import copy_decoder_files
from lastword.core.errors import ModelError
from lastword.core.files import read_json
from lastword.core.layout import check_model_name, versions_in
from lastword.modelfiles.digests import record_digests
from lastword.modelfiles.settings import Settings


def pull(
    source: str,
    model_folder: Path,
    *,
    version: int | None = None,
    revision: str | None = None,
    precision: str | None = None,
    rope_base: float | None = None,
    rope_scale: float = 1.0,
) -> Path:
    """Returns the new version's folder. A version that exists is never replaced."""
    check_model_name(model_folder.name)
    rope = RopeChange(rope_base, rope_scale)
    try:
        version_folder = model_folder / str(version or max(versions_in(model_folder), default=0) + 1)
        if version_folder.exists():
            raise ModelError(f"{version_folder} exists already: choose another version, or none for the next")
        files = open_source(source, revision)
        with staged(version_folder) as folder:
            try:
                _fill(files, folder, precision, rope, title=f"Building {model_folder.name}")
            except ModelError as error:  # the copy that was read is about to go
                raise ModelError(str(error).replace(str(folder), str(files))) from error
            record_digests(folder)
    except OSError as error:
        raise ModelError(
            f"cannot build {error.filename or model_folder}: {error.strerror or error}"
        ) from error
    return version_folder


def _fill(source: Source, folder: Path, precision: str | None, rope: RopeChange, title: str) -> None:
    if "adapter_config.json" in source.names():
        raise ModelError(
            f"{source} holds a PEFT adapter (adapter_config.json), which lastword cannot apply: "
            "merge it with PEFT's merge_and_unload, and pull the folder that you save the result to"
        )
    if is_encoder(source):
        _refuse_rope_change(source, rope)
        build_encoder(source, folder, precision, title)
        return
    if graph := find_export(source):
        _refuse_rope_change(source, rope)
        _copy_decoder(source, graph, folder, precision)
    elif (config := _read_config(source)).text("model_type") in FAMILIES:
        _build_decoder(source, config, folder, precision or "int8", rope, title)
    else:
        _refuse_rope_change(source, rope)
        _export_decoder(source, config, folder, precision)


def _read_config(source: Source) -> Settings:
    remedy = "give a model in transformers' format, or an ONNX export"
    return Settings(read_json(required_file(source, "config.json", remedy)))


def _copy_decoder(source: Source, graph: str, folder: Path, precision: str | None) -> None:
    if precision:
        raise ModelError(f"{source} is ONNX already, and is copied as it is: leave the precision out")
    copy_decoder_files(source, folder)
    copy_graph(source, graph, folder, is_decoder=True)


def _build_decoder(
    source: Source, config: Settings, folder: Path, precision: str, rope: RopeChange, title: str
) -> None:
    model = read_architecture(config).with_rope(rope)
    copy_decoder_files(source, folder)
    _record_positions(folder / "config.json", model.positions)
    checkpoint = Checkpoint(source)
    with (folder / DATA_FILE).open("wb") as data_file:
        graph = GraphWriter(data_file)
        with tqdm(range(model.layers), desc=title, unit="layer", disable=None) as layers:
            write_decoder(Blocks(graph, checkpoint, model, precision), layers)
    graph.save(folder)


def _record_positions(path: Path, positions: int) -> None:
    """The server takes the context length from config.json, which scaling may have left behind."""
    config = read_json(path)
    if config.get("max_position_embeddings") != positions:
        path.write_text(json.dumps(config | {"max_position_embeddings": positions}, indent=2))


def _export_decoder(source: Source, config: Settings, folder: Path, precision: str | None) -> None:
    if config.flag("is_encoder_decoder", False):
        raise config.error("is_encoder_decoder", "lastword serves only decoders and encoders, each alone")
    if precision not in (None, "fp32"):
        raise ModelError(
            f"{config.text('model_type')} models go through Optimum, which gives fp32 and not {precision}: "
            "leave the precision out"
        )
    copy_decoder_files(source, folder)
    export_with_optimum(source, folder, "text-generation-with-past")


def _refuse_rope_change(source: Source, rope: RopeChange) -> None:
    if rope != RopeChange():
        raise ModelError(
            f"{source} is not a decoder that lastword builds itself, so its RoPE cannot be changed: "
            "leave out --rope-base and --rope-scale"
        )
