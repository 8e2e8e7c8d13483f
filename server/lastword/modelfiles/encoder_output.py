"""What an encoder is for, and so what its graph gives."""

from enum import Enum, auto
from pathlib import Path

from lastword.modelfiles.modules import MODULES_FILE, read_modules
from lastword.modelfiles.settings import Settings


class EncoderOutput(Enum):
    STATES = auto()
    """`last_hidden_state` [batch, tokens, width]"""
    TEXT_LOGITS = auto()
    """`logits` [batch, labels]"""
    TOKEN_LOGITS = auto()
    """`logits` [batch, tokens, labels]"""
    VOCABULARY_LOGITS = auto()
    """`max_logits` [batch, vocabulary]: a masked-LM head's largest logit for each word, over a text."""

    @property
    def is_per_token(self) -> bool:
        return self in (EncoderOutput.STATES, EncoderOutput.TOKEN_LOGITS)


def read_encoder_output(folder: Path) -> EncoderOutput:
    """modules.json decides, since many embedders keep the class of the model that they were trained from."""
    kinds = {module.kind for module in read_modules(path)} if (path := folder / MODULES_FILE).exists() else ()
    config = Settings.read(folder / "config.json")
    if "SpladePooling" in kinds:
        return EncoderOutput.VOCABULARY_LOGITS
    if "Pooling" in kinds:
        return EncoderOutput.STATES
    if has_head(config, "ForSequenceClassification"):
        return EncoderOutput.TEXT_LOGITS
    return EncoderOutput.TOKEN_LOGITS if has_head(config, "ForTokenClassification") else EncoderOutput.STATES


def has_head(config: Settings, *heads: str) -> bool:
    names = config.raw("architectures")
    return isinstance(names, list) and any(str(name).endswith(heads) for name in names)


def count_labels(config: Settings) -> int:
    labels = config.raw("id2label")
    return len(labels) if labels and isinstance(labels, dict) else config.count("num_labels", 2)
