"""Rounds a decoder to 6 or 4 bits by what goes into its matrices, while it draws texts of its own.

The model is built twice. The first build is rounded plainly, and only run. The second is kept.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from lastword.convert.calibration.bits import bits_of
from lastword.convert.calibration.drawing import Drawing
from lastword.convert.calibration.openings import TEXTS
from lastword.convert.calibration.rounding import Calibrated, Survey
from lastword.convert.calibration.samples import Samples
from lastword.convert.layers.builder import Calibration
from lastword.convert.layers.decoder import DecoderConfig
from lastword.modelfiles.layout import GRAPH_FILE
from lastword.text.tokenizer import Tokenizer

_LONGEST_TEXT = 256
_TOKENS_PER_INPUT = 8  # of the widest matrix; only a very small model has so many

Build = Callable[[Path, Calibration, str], None]
"""Writes the graph into a folder, and shows its progress under a title."""


def build_calibrated(build: Build, folder: Path, config: DecoderConfig, usual_bits: int, title: str) -> None:
    """`folder` has the tokenizer already. It holds the scratch files too, as /tmp may be in memory."""
    bits = partial(bits_of, usual=usual_bits, layers=config.layers)
    tokenizer = Tokenizer(folder / "tokenizer.json")
    with TemporaryDirectory(dir=folder) as scratch, Path(scratch, "samples").open("w+b") as file:
        with TemporaryDirectory(dir=scratch) as plain:
            build(Path(plain), survey := Survey(bits), "Preparing")
            inputs = survey.inputs()
            widths = {each.name: each.width for each in inputs}
            length = min(
                _LONGEST_TEXT, config.positions, _TOKENS_PER_INPUT * max([0, *widths.values()]) // TEXTS
            )
            samples = Samples(file, [*widths.values()], length)
            if inputs:
                _record(Drawing(Path(plain, GRAPH_FILE), widths, tokenizer, length), samples)
        build(folder, Calibrated(bits, inputs, samples), title)


def _record(drawing: Drawing, samples: Samples) -> None:
    with tqdm(total=samples.count, desc="Calibrating", unit="token", disable=None) as progress:
        for step in drawing.steps():
            samples.write(step)
            progress.update(len(step.texts))
