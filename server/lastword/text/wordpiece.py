"""Makes a tokenizer.json for a model that has only vocab.txt, as transformers' BertTokenizer would."""

from pathlib import Path

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from lastword.core.errors import ModelError
from lastword.modelfiles.settings import Settings
from lastword.modelfiles.tokenizer_config import read_tokenizer_config
from lastword.system.files import read_text

VOCABULARY_FILE = "vocab.txt"

_BERT_TOKENS = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_MPNET_TOKENS = {"unk": "[UNK]", "cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
# Other classes with a vocab.txt, such as BertJapaneseTokenizer, split words by code of their own.
_CLASSES = ("bert", "distilbert", "electra", "mobilebert", "mpnet")


def tokenizer_of_vocabulary(path: Path, folder: Path) -> str:
    """`folder` has the model's config.json and the tokenizer's settings."""
    config = read_tokenizer_config(folder)
    settings, kind = config.settings, _class_of(config.settings, Settings.read(folder / "config.json"))
    settings.require("do_basic_tokenize", True)
    settings.forbid("never_split")
    lines = read_text(path).replace("\r\n", "\n").removesuffix("\n").split("\n")
    ids = {word: index for index, word in enumerate(lines)}
    special = {
        role: token.content if (token := config.named.get(f"{role}_token")) else usual
        for role, usual in (_MPNET_TOKENS if kind == "mpnet" else _BERT_TOKENS).items()
    }
    if missing := [special[role] for role in ("unk", "cls", "sep") if special[role] not in ids]:
        raise ModelError(f"{path} lacks {missing[0]}, which the tokenizer needs: copy or fetch it again")

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=special["unk"]))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.flag("tokenize_chinese_chars", True),
        strip_accents=settings.optional_flag("strip_accents"),
        lowercase=settings.flag("do_lower_case", True),
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    frame = processors.RobertaProcessing if kind == "mpnet" else processors.BertProcessing
    last, first = special["sep"], special["cls"]
    tokenizer.post_processor = frame((last, ids[last]), (first, ids[first]))
    tokenizer.add_special_tokens([token for token in special.values() if token in ids])
    return str(tokenizer.to_str())


def _class_of(tokenizer: Settings, model: Settings) -> str:
    name = tokenizer.text("tokenizer_class", "") or model.text(
        "tokenizer_class", model.text("model_type", "")
    )
    kind = name.removesuffix("Fast").removesuffix("Tokenizer").lower()
    if kind not in _CLASSES:
        raise ModelError(
            f"there is no tokenizer.json, and {VOCABULARY_FILE} is for {name or 'an unknown class'}, "
            "not for BERT's WordPiece: write the file with transformers' save_pretrained"
        )
    return kind
