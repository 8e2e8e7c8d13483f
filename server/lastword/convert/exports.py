"""Copies a graph that is ONNX already, as Optimum or onnxruntime-genai's builder wrote it."""

import shutil
from pathlib import Path, PurePosixPath

import onnx_ir as ir

from lastword.convert.sources import Folder, Source, required_file
from lastword.convert.sources.checkpoint import has_checkpoint
from lastword.convert.sources.mistakes import TEXT_MODELS
from lastword.core.errors import ModelError, first_line, quoted
from lastword.modelfiles.layout import GRAPH_FILE
from lastword.modelfiles.misplaced import check_graph
from lastword.modelfiles.modules import stays_inside
from lastword.system.files import check_not_lfs_pointer


def find_export(source: Source) -> str | None:
    """The name of the source's graph, if it has one and no checkpoint that we would sooner start from."""
    names = source.names()
    graphs = sorted(name for name in names if name.endswith(".onnx"))
    if not graphs or has_checkpoint(source):
        return None
    if isinstance(source, Folder) and not source.file("tokenizer.json"):  # which would be asked for first
        _check_takes_text([_read_graph(required_file(source, name, "")) for name in graphs], source)
    for usual in (GRAPH_FILE, f"onnx/{GRAPH_FILE}"):
        if usual in graphs:
            return usual
    if "pytorch_model.bin" in names:
        return None
    if len(graphs) > 1:
        raise ModelError(
            f"{source} has {len(graphs)} graphs, such as {graphs[0]}, and no {GRAPH_FILE}: "
            "pull from a folder that holds only the one that you want"
        )
    return graphs[0]


def copy_graph(source: Source, name: str, folder: Path, *, is_decoder: bool = False) -> None:
    """Copies the source's file `name` to model.onnx, and the data files that it refers to beside it."""
    path = required_file(source, name, "copy or fetch it again")
    graph = _read_graph(path)
    _check_takes_text([graph], source)
    if is_decoder:
        _check_has_cache(graph, path)
    for location, needed in _data_sizes(graph).items():
        if not stays_inside(str(location)):
            raise ModelError(f"{path} keeps weights outside its folder, in {quoted(str(location))}")
        beside = str(PurePosixPath(name).parent / location)
        data = required_file(source, beside, f"{name} keeps weights there; copy or fetch it again")
        check_not_lfs_pointer(data)
        if (size := data.stat().st_size) < needed:
            raise ModelError(f"{data} is cut short, at {size:,} bytes of {needed:,}: copy or fetch it again")
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data, folder / location)
    shutil.copyfile(path, folder / GRAPH_FILE)


def _read_graph(path: Path) -> ir.Graph:
    check_not_lfs_pointer(path)
    check_graph(path)
    try:
        return ir.load(path).graph
    except Exception as error:  # protobuf and onnx-ir each have their own
        raise ModelError(
            f"{path} is cut short or is not ONNX ({first_line(error)}): fetch it again"
        ) from error


def _check_takes_text(graphs: list[ir.Graph], source: Source) -> None:
    inputs = [str(value.name) for graph in graphs for value in graph.inputs if not value.is_initializer()]
    if not {"input_ids", "inputs_embeds"} & set(inputs):
        raise ModelError(
            f"the graph in {source} takes {quoted(', '.join(inputs))}, so it is no text model: {TEXT_MODELS}"
        )


def _check_has_cache(graph: ir.Graph, path: Path) -> None:
    inputs, outputs = ({value.name for value in values} for values in (graph.inputs, graph.outputs))
    if "past_key_values.0.key" not in inputs or "logits" not in outputs or "use_cache_branch" in inputs:
        raise ModelError(
            f"{path} is not one decoder with a KV cache: "
            "export it with `optimum-cli export onnx --task text-generation-with-past`"
        )


def _data_sizes(graph: ir.Graph) -> dict[PurePosixPath, int]:
    """The files that hold the weights, and the size that each must have."""
    sizes: dict[PurePosixPath, int] = {}
    for value in graph.initializers.values():
        if isinstance(tensor := value.const_value, ir.ExternalTensor):
            location = PurePosixPath(tensor.location)
            sizes[location] = max(sizes.get(location, 0), (tensor.offset or 0) + tensor.nbytes)
    return sizes
