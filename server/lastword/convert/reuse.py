"""Keeps a pull from adding a version that would be the newest one over again.

Provenance tells so before any work. Where it differs or is missing, the built files' digests still may.
"""

import hashlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from lastword.convert.layers.rope import RopeChange
from lastword.convert.sources import Source
from lastword.convert.sources.adapted import Adapted
from lastword.core.errors import ModelError
from lastword.modelfiles.digests import RECORD_FILE, Digests
from lastword.modelfiles.layout import GRAPH_FILE, versions_in
from lastword.modelfiles.provenance import PROVENANCE_FILE, Provenance, read_provenance, record_provenance


def intended(source: Source, precision: str | None, rope: RopeChange) -> Provenance:
    """Of a version that is yet to be built."""
    origins = (*source.base.origin, *source.adapter.origin) if isinstance(source, Adapted) else source.origin
    flags = {"--rope-base": rope.base, "--rope-scale": None if rope.scale == 1 else rope.scale}
    changes = " ".join(f"{flag} {value}" for flag, value in flags.items() if value is not None)
    return replace(Provenance(*origins), rope=changes, asked_precision=precision or "", builder=_builder())


def already_built(model_folder: Path, wanted: Provenance) -> Path | None:
    """The newest version, if this code built it from the same files in the same way."""
    if not (newest := _newest(model_folder)) or not (recorded := read_provenance(newest)):
        return None
    alike = replace(recorded, precision="", asked_precision=wanted.asked_precision) == wanted
    has_precision = wanted.asked_precision in (recorded.asked_precision, recorded.precision)
    return newest if alike and has_precision and _is_whole(newest) else None


def note_provenance(folder: Path, wanted: Provenance) -> None:
    record_provenance(folder, replace(wanted, precision=wanted.asked_precision or _precision_of(folder)))


def twin_of(built: Path, model_folder: Path) -> Path | None:
    """The newest version, if it has the same bytes. It takes the new provenance, to spare the next build."""
    if not (newest := _newest(model_folder)) or _names(newest) != _names(built):
        return None
    if not (newest / RECORD_FILE).exists():  # as from the first releases
        ours, theirs = Digests(built, ()), Digests(newest, ())
        is_same = all(ours.of(built / name) == theirs.of(newest / name) for name in _names(built))
    else:
        is_same = len({(each / RECORD_FILE).read_bytes() for each in (built, newest)}) == 1
    if not (is_same and _is_whole(newest)):
        return None
    with suppress(OSError):  # it may be read-only
        if provenance := read_provenance(built):
            record_provenance(newest, provenance)
    return newest


def _newest(model_folder: Path) -> Path | None:
    return next((model_folder / str(number) for number in reversed(versions_in(model_folder))), None)


def _names(folder: Path) -> set[str]:
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return names - {RECORD_FILE, PROVENANCE_FILE}


def _is_whole(version_folder: Path) -> bool:
    """To pull again is the remedy for a version that is damaged, so that one is never up to date."""
    try:
        Digests(version_folder, ()).check()
    except (ModelError, OSError):
        return False
    return True


def _builder() -> str:
    package = Path(__file__).parents[1]
    files = sorted(path for name in ("convert", "modelfiles") for path in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def _precision_of(folder: Path) -> str:
    """What the build chose, or an export came with."""
    graph = ir.load(folder / GRAPH_FILE).graph
    bits = Counter(node.attributes.get_int("bits", 4) for node in graph if node.op_type == "MatMulNBits")
    if bits:
        return f"int{bits.most_common(1)[0][0]}"
    types = {value.dtype for value in graph.initializers.values() if value.shape and len(value.shape) > 1}
    if types & {ir.DataType.INT8, ir.DataType.UINT8}:
        return "int8"
    if ir.DataType.BFLOAT16 in types:
        return "bf16"
    return "fp16" if ir.DataType.FLOAT16 in types else "fp32"
