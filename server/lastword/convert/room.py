"""Refuses a model that will not fit on the disk or in memory, just before its weights are downloaded.

By then its settings have been accepted, so the precision that a refusal suggests can be built. The sizes are
estimates that lean low, since a model that is refused wrongly cannot be had at all.
"""

import shutil
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lastword.convert.families import find_encoder_family, find_family
from lastword.convert.headless import is_headless_decoder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.layers.experts import Mixture
from lastword.convert.sources import Source
from lastword.convert.sources.adapted import Adapted
from lastword.convert.sources.hub import Download, Hub
from lastword.core.errors import ModelError, sized
from lastword.modelfiles.settings import Settings
from lastword.runtime.memory import memory_limit
from lastword.system.files import read_json

# Bytes for each weight, with its share of the scales: in memory, and on disk, where 6 bits take 8.
_BYTES = {"fp32": (4, 4), "fp16": (2, 2), "int8": (1.03, 1.06), "int6": (0.85, 1.06), "int4": (0.62, 0.68)}
_MXFP4_GROWTH = 1.75  # on disk, since stock kernels have no FP4
_SAMPLE_BYTES = 16 << 10  # that calibration keeps for each input of each layer's matrices
_SERVER_BYTES = 256 << 20  # besides the weights


@dataclass(frozen=True)
class _Need:
    memory: float
    disk: float
    """In the repository, at the height of the build."""


def expect_room(source: Source, model_folder: Path, precision: str | None, *, in_memory: bool) -> None:
    """`in_memory` is for a model that this machine is to run."""
    base = source.base if isinstance(source, Adapted) else source
    if isinstance(base, Hub):
        memory = memory_limit() if in_memory else float("inf")
        base.before_download = partial(_check, base, model_folder, precision, memory)


def _check(hub: Hub, folder: Path, asked: str | None, memory: float, download: Download) -> None:
    usual, needs = _needs(hub, download)
    needs |= {"bf16": needs["fp16"]} if asked == "bf16" and "fp16" in needs else {}
    precision = asked if asked in needs else usual
    troubles = {each: _trouble(need, download, folder, memory) for each, need in needs.items()}
    if not (trouble := troubles[precision]):
        return
    complaint, remedy = trouble
    lower = [each for each in needs if needs[each].memory < needs[precision].memory and not troubles[each]]
    if lower:
        remedy = f"--precision {lower[0]} would fit"
    elif len(needs) > 1:
        remedy = f"no precision would fit, so {remedy}"
    raise ModelError(f"{hub}{f' at {precision}' if precision else ''} {complaint}: {remedy}")


def _trouble(need: _Need, download: Download, folder: Path, memory: float) -> tuple[str, str] | None:
    """A complaint and a remedy."""
    if (wanted := need.memory + _SERVER_BYTES) > memory:
        return (
            f"needs about {sized(wanted)} of memory, and this machine has {sized(memory)}",
            "choose a smaller model, or build it for another machine with `lastword pull --no-check-memory`",
        )
    cache, repository = _existing(download.cache), _existing(folder)
    by_device: Counter[int] = Counter()
    for place, size in ((cache, download.missing_bytes), (repository, need.disk)):
        by_device[place.stat().st_dev] += round(size)
    for place in (repository, cache):
        if (wanted := by_device[place.stat().st_dev]) > (free := shutil.disk_usage(place).free):
            return (
                f"needs about {sized(wanted)} on the disk of {place}, which has {sized(free)} free",
                "make room, or move the download with HF_HOME or the model with --model-repository",
            )
    return None


def _needs(hub: Hub, download: Download) -> tuple[str, dict[str, _Need]]:
    """The usual precision, and the needs of each that this model can have, the most exact first."""
    if download.name.endswith(".onnx") or "/" in download.name:  # these are copied
        return "", {"": _Need(download.total_bytes, download.total_bytes)}
    settings = Settings(read_json(path) if (path := hub.file("config.json")) else {})
    count = hub.parameter_count or download.total_bytes / _stored_bytes(settings)
    plain = {name: _Need(count * memory, count * disk) for name, (memory, disk) in _BYTES.items()}
    if find_encoder_family(settings):
        return "fp16", {name: plain[name] for name in ("fp32", "fp16", "int8")}
    if family := find_family(settings.raw("model_type"), DecoderConfig):
        if settings.section("quantization_config").raw("quant_method") == "mxfp4":
            as_published = _Need(download.total_bytes, download.total_bytes * _MXFP4_GROWTH)
            return "int8", {"fp32": plain["fp32"], "fp16": plain["fp16"], "int8": as_published}
        needs = _decoder_needs(family.read_config(settings), count, plain)
        return "fp16" if is_headless_decoder(hub) else "int8", needs
    return "fp32", {"fp32": plain["fp32"]}


def _decoder_needs(config: DecoderConfig, count: float, plain: dict[str, _Need]) -> dict[str, _Need]:
    """Below 8 bits the embedding and the head keep 8, and a dense model is calibrated."""
    is_dense = not any(isinstance(setting, Mixture) for setting in vars(config).values())
    tables = min(config.vocabulary * config.width * (1 if config.tied_head else 2), count)
    inputs = config.layers * (3 * config.width + config.mlp_width)
    needs = {name: plain[name] for name in ("fp32", "fp16", "int8")}
    for name in ("int6", "int4") if is_dense and config.width % 64 == 0 else ("int4",):
        memory, disk = (
            tables * wide + (count - tables) * narrow
            for wide, narrow in zip(_BYTES["int8"], _BYTES[name], strict=True)
        )
        needs[name] = _Need(memory, disk + is_dense * inputs * _SAMPLE_BYTES)
    return needs


def _stored_bytes(settings: Settings) -> int:
    if "quantization_config" in settings:
        return 1
    return 2 if str(settings.raw("dtype") or settings.raw("torch_dtype")).endswith("16") else 4


def _existing(path: Path) -> Path:
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
