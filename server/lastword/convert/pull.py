"""Turns a checkpoint or an export into the next version of a model, by whichever way suits it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from lastword.convert.calibration import build_calibrated
from lastword.convert.exports import copy_graph, find_export
from lastword.convert.families import AnyConfig, Family, find_encoder_family, find_family
from lastword.convert.graph_writer import DATA_FILE, GraphWriter
from lastword.convert.headless import is_headless_decoder, take_off_head
from lastword.convert.layers.builder import Builder, Calibration
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.layers.encoder import EncoderConfig
from lastword.convert.layers.experts import Mixture
from lastword.convert.layers.rope import RopeChange
from lastword.convert.optimum import EXPORTED_DECODERS, NO_BUILDER, check_has_one_stack, export_with_optimum
from lastword.convert.reuse import already_built, intended, note_provenance, twin_of
from lastword.convert.room import expect_room
from lastword.convert.sources import Source, required_file
from lastword.convert.sources.adapted import Adapted, check_task, refuse_adapter, with_adapter, with_its_base
from lastword.convert.sources.checkpoint import Checkpoint, has_checkpoint, has_pickled_checkpoint
from lastword.convert.sources.hub import open_source
from lastword.convert.staging import staged
from lastword.convert.text_files import copy_decoder_files, copy_encoder_files
from lastword.convert.towers import build_tower
from lastword.core.errors import ModelError
from lastword.kernels.rotation import GROUP
from lastword.modelfiles.adapter_config import ADAPTER_FILE
from lastword.modelfiles.digests import record_digests
from lastword.modelfiles.encoder_output import EncoderOutput, has_head, read_encoder_output
from lastword.modelfiles.layout import check_model_name, versions_in
from lastword.modelfiles.modules import MODULES_FILE
from lastword.modelfiles.quantization import check_stored_form
from lastword.modelfiles.settings import Settings
from lastword.system.files import read_json

_EXPORTED_ENCODERS = ("albert", "deberta", "deberta-v2", "electra", "mobilebert", "roformer")
_ENCODER_TASKS = {  # as PEFT and Optimum name them
    EncoderOutput.STATES: ("FEATURE_EXTRACTION", "feature-extraction"),
    EncoderOutput.TEXT_LOGITS: ("SEQ_CLS", "text-classification"),
    EncoderOutput.TOKEN_LOGITS: ("TOKEN_CLS", "token-classification"),
    EncoderOutput.VOCABULARY_LOGITS: ("FEATURE_EXTRACTION", "fill-mask"),
}
_CALIBRATED_BITS = {"int6": 6, "int4": 4}
_READY_ENCODERS = {"fp32": "model.onnx", "fp16": "model_fp16.onnx", "int8": "model_quantized.onnx"}


def pull(
    source: str,
    model_folder: Path,
    *,
    version: int | None = None,
    revision: str | None = None,
    adapter: str | None = None,
    adapter_revision: str | None = None,
    precision: str | None = None,
    rope_base: float | None = None,
    rope_scale: float = 1.0,
    reuse: bool = False,
    check_memory: bool = False,
) -> Path:
    """Returns the new version's folder, or with `reuse` the newest if that is the same. None is replaced."""
    check_model_name(model_folder.name)
    rope = RopeChange(rope_base, rope_scale)
    try:
        version_folder = model_folder / str(version or max(versions_in(model_folder), default=0) + 1)
        if version_folder.exists():
            raise ModelError(f"{version_folder} exists already: choose another version, or none for the next")
        files = _open(source, revision, adapter, adapter_revision)
        provenance = intended(files, precision, rope)
        if reuse and (same := already_built(model_folder, provenance)):
            return same
        expect_room(files, model_folder, precision, in_memory=check_memory)
        with staged(version_folder) as folder:
            try:
                _fill(files, folder, precision, rope, title=f"Building {model_folder.name}")
            except ModelError as error:  # the copy that was read is about to go
                raise ModelError(str(error).replace(str(folder), str(files))) from error
            record_digests(folder)
            note_provenance(folder, provenance)
            if reuse and (same := twin_of(folder, model_folder)):
                shutil.rmtree(folder)
                return same
    except OSError as error:
        raise ModelError(
            f"cannot build {error.filename or model_folder}: {error.strerror or error}"
        ) from error
    return version_folder


def _open(name: str, revision: str | None, adapter: str | None, adapter_revision: str | None) -> Source:
    if adapter_revision and adapter is None:
        raise ModelError(
            "--adapter-revision needs --adapter: for an adapter that is the source, use --revision"
        )
    source = open_source(name, revision)
    if adapter is not None:
        return with_adapter(source, open_source(adapter, adapter_revision))
    return with_its_base(source) if ADAPTER_FILE in source.names() else source


def _fill(source: Source, folder: Path, precision: str | None, rope: RopeChange, title: str) -> None:
    if is_headless_decoder(source):
        _build_decoder(source, folder, precision, rope, title)
    elif is_encoder(source):
        _refuse_rope_change(source, rope)
        build_encoder(source, folder, precision, title)
    elif graph := find_export(source):
        _refuse_rope_change(source, rope)
        refuse_adapter(source)
        _copy_decoder(source, graph, folder, precision)
    else:
        _build_decoder(source, folder, precision, rope, title)


def is_encoder(source: Source) -> bool:
    """Fetches no weights."""
    settings = Settings(read_json(path) if (path := source.file("config.json")) else {})
    model_type = settings.raw("model_type")
    if has_head(settings, "ForConditionalGeneration") and find_family(model_type, DecoderConfig):
        return False
    return not has_head(settings, "ForCausalLM", "LMHeadModel") and (
        find_encoder_family(settings) is not None
        or model_type in _EXPORTED_ENCODERS
        or has_head(settings, "ForSequenceClassification", "ForTokenClassification")
        or source.file(MODULES_FILE) is not None
    )


def build_encoder(source: Source, folder: Path, precision: str | None, title: str) -> None:
    """From its checkpoint if we have its family, or else from a graph that is ready, or else by Optimum."""
    if not (name := _READY_ENCODERS.get(precision or "fp32")):
        raise ModelError(f"an encoder cannot be {precision}: choose one of {', '.join(_READY_ENCODERS)}")
    settings = _read_settings(source, "give a model in transformers' format")
    copy_encoder_files(source, folder)
    output = read_encoder_output(folder)
    adapter_task, export_task = _ENCODER_TASKS[output]

    family = find_encoder_family(settings)
    if family and (has_checkpoint(source) or has_pickled_checkpoint(source)):
        check_task(source, adapter_task)
        config = replace(family.read_config(settings), output=output)
        _record(folder, "max_position_embeddings", config.positions)
        precision = precision or _exact_precision(source)
        _write_graph(family, config, source, folder, precision, title)
        return
    refuse_adapter(source)
    if ready := next(filter(source.file, (name, f"onnx/{name}")), None):
        copy_graph(source, ready, folder)
    elif precision not in (None, "fp32"):
        raise ModelError(
            f"{source} has no ONNX file at {precision}, and we cannot build one: pull it as fp32"
        )
    else:
        export_with_optimum(source, folder, export_task)


def _exact_precision(source: Source) -> str:
    return "fp16" if Checkpoint(source).fits_fp16() else "fp32"


def _copy_decoder(source: Source, graph: str, folder: Path, precision: str | None) -> None:
    if precision:
        raise ModelError(f"{source} is ONNX already, and is copied as it is: leave the precision out")
    copy_decoder_files(source, folder)
    copy_graph(source, graph, folder, is_decoder=True)


def _build_decoder(source: Source, folder: Path, precision: str | None, rope: RopeChange, title: str) -> None:
    """From safetensors if we have its family, or else by Optimum."""
    settings = _read_settings(source, "give a model in transformers' format, or an ONNX export")
    check_stored_form(settings)  # a family may look only at text_config
    if family := find_family(settings.text("model_type"), DecoderConfig):
        config = family.read_config(settings).with_rope(rope)
        if precision == "int6":
            _check_fits_int6(config)
        check_task(source, "CAUSAL_LM", "FEATURE_EXTRACTION")
        copy_decoder_files(source, folder)
        _record(folder, "max_position_embeddings", config.positions)
        build_tower(source, folder, settings, config, precision or "int8")
        precision = precision or (_exact_precision(source) if is_headless_decoder(source) else "int8")
        _write_graph(family, config, source, folder, precision, title)
    else:
        _refuse_rope_change(source, rope)
        refuse_adapter(source)
        _export_decoder(source, settings, folder, precision)


def _check_fits_int6(config: DecoderConfig) -> None:
    if _has_routers(config):
        raise ModelError("experts have no 6-bit form, so this model cannot be int6: choose int8 or int4")
    if config.width % GROUP:
        raise ModelError(
            f"int6 needs a hidden_size that is a multiple of {GROUP}, not {config.width}: choose int8 or int4"
        )


def _has_routers(config: DecoderConfig | EncoderConfig) -> bool:
    return any(isinstance(setting, Mixture) for setting in vars(config).values())


def _read_settings(source: Source, remedy: str) -> Settings:
    return Settings(read_json(required_file(source, "config.json", remedy)))


def _write_graph(
    family: Family[AnyConfig], config: AnyConfig, source: Source, folder: Path, precision: str, title: str
) -> None:
    lora = source.read_lora() if isinstance(source, Adapted) else None
    if lora and lora.vocabulary:
        _check_vocabulary(family, source, lora.vocabulary)
        _record(folder, "vocab_size", lora.vocabulary)
        config = replace(config, vocabulary=lora.vocabulary)
    has_routers = _has_routers(config)

    def build(into: Path, calibration: Calibration | None, title: str) -> None:
        checkpoint, built = Checkpoint(source), config
        if lora:
            checkpoint.merge(lora, tied_head=isinstance(config, DecoderConfig) and config.tied_head)
        if isinstance(config, DecoderConfig) and is_headless_decoder(source):
            built = take_off_head(checkpoint, folder, config)
        with (into / DATA_FILE).open("wb") as data_file:
            graph = GraphWriter(data_file)
            with tqdm(range(config.layers), desc=title, unit="layer", disable=None) as layers:
                family.build(Builder(graph, checkpoint, precision, layers, has_routers, calibration), built)
        checkpoint.check_all_read()
        graph.save(into)

    if isinstance(config, DecoderConfig) and precision in _CALIBRATED_BITS and not has_routers:
        build_calibrated(build, folder, config, _CALIBRATED_BITS[precision], title)
    else:
        build(folder, None, title)


def _check_vocabulary(family: Family[AnyConfig], source: Source, size: int) -> None:
    """A family may have a second table with a row for each token, which an adapter's new tokens lack."""
    settings = _read_settings(source, "give a model in transformers' format")
    if text := settings.raw("text_config"):
        settings = settings.with_values(text_config=text | {"vocab_size": size})
    family.read_config(settings.with_values(vocab_size=size))


def _record(folder: Path, name: str, value: int) -> None:
    """The server takes sizes from config.json, which RoPE scaling or added tokens may have left behind."""
    config = read_json(path := folder / "config.json")
    if config.get(name) != value:
        path.write_text(json.dumps(config | {name: value}, indent=2))


def _export_decoder(source: Source, config: Settings, folder: Path, precision: str | None) -> None:
    check_has_one_stack(config)
    if config.text("model_type") not in EXPORTED_DECODERS:
        raise config.error("model_type", NO_BUILDER)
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
