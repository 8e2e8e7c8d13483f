"""Spots a copy that has stalled.

A version loads without some of its files, but then behaves differently. So where nobody has said that a
new version is whole, it must have what the one that it would replace has.
"""

from lastword.core.errors import ModelError
from lastword.repository.scan import Survey
from lastword.requests.model import Generator, Model

_SETTINGS_FILES = {
    *("config.json", "generation_config.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
}


def check_has_files_of(older: int, newer: int, survey: Survey) -> None:
    had, has = ({file.name for file in survey.versions.get(number, ())} for number in (older, newer))
    if missing := sorted(had & _SETTINGS_FILES - has):
        raise ModelError(f"it has no {missing[0]}, unlike version {older}: finish copying it")


def check_has_template_of(older: Model, newer: Model) -> None:
    """By the result, since a template may move from one file to another."""
    had, has = (isinstance(model, Generator) and bool(model.chat_template) for model in (older, newer))
    if had and not has:
        raise ModelError(f"it has no chat template, unlike version {older.version}: finish copying it")
