"""A decoder that `pull` built to embed or to score, and whose logits therefore mean nothing."""

from pathlib import Path

from lastword.modelfiles.encoder_output import EncoderOutput, has_head, read_encoder_output
from lastword.modelfiles.modules import MODULES_FILE
from lastword.modelfiles.settings import Settings

SCORE_FILE, SCORE_TENSOR = "score.safetensors", "score.weight"
"""[labels, width], by which the last token's state becomes logits."""


def is_headless(folder: Path) -> bool:
    """For a version whose graph is a decoder's. `pull` records it in config.json's `architectures`."""
    config = Settings.read(folder / "config.json")
    if read_encoder_output(folder) is EncoderOutput.TEXT_LOGITS:
        return (folder / SCORE_FILE).exists()
    is_bare = has_head(config, "Model") and not has_head(config, "LMHeadModel")
    return is_bare and (folder / MODULES_FILE).exists()
