"""The memory that a server needs for a 50-megapixel picture, beside that for a small one. Linux only."""

import io
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import ExifTags, Image

from benchmarks.models import MODELS_OPTION
from benchmarks.servers import Lastword
from lastword.bench.figures import table
from lastword.convert.pull import pull
from lastword.modelfiles.layout import versions_in
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

HUB_ID = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMALL, LARGE = (640, 480), (8160, 6120)


def jpeg(size: tuple[int, int], *, is_turned: bool = False, **options: Any) -> bytes:
    """Blurred noise, whose file is about as large as a photo's."""
    noise = np.random.default_rng(0).integers(0, 256, (size[1] // 10, size[0] // 10, 3), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if is_turned else 1
    Image.fromarray(noise).resize(size).save(file := io.BytesIO(), "JPEG", quality=85, exif=exif, **options)
    return file.getvalue()


def measure(repository: Path, file: bytes) -> tuple[float, float]:
    """A new server's peak in MB, and the seconds, up to `started`, by when the picture is decoded."""
    message = pb.Message(role="user", parts=[{"image": {"data": file}}, {"text": "What is this?"}])
    with Lastword(repository, threads=2) as server:
        server.forget_peak()
        began = time.perf_counter()
        next(InferenceServiceStub(server.channel).Generate(pb.GenerateRequest(messages=[message])))
        return server.megabytes("VmHWM"), time.perf_counter() - began


@click.command()
@MODELS_OPTION
def main(models: Path) -> None:
    if not versions_in(folder := models / "smolvlm"):
        pull(HUB_ID, folder)
    files = {
        "0.3 megapixels": jpeg(SMALL),
        "12 megapixels": jpeg((4032, 3024)),
        "24 megapixels, turned by EXIF": jpeg((5712, 4284), is_turned=True),
        "50 megapixels": jpeg(LARGE),
        "50 megapixels, turned by EXIF": jpeg(LARGE, is_turned=True),
        "50 megapixels, progressive": jpeg(LARGE, progressive=True),
    }
    with tempfile.TemporaryDirectory() as root:
        Path(root, "smolvlm").symlink_to(folder)
        figures = [measure(Path(root), file) for file in files.values()]
    rows = (
        [name, f"{len(file) / 1e6:.1f}", f"{peak - figures[0][0]:.0f}", f"{seconds:.2f}"]
        for (name, file), (peak, seconds) in zip(files.items(), figures, strict=True)
    )
    click.echo(table(["JPEG", "File, MB", "Peak above the first, MB", "Until started, s"], rows))


if __name__ == "__main__":
    main()
