import functools
import subprocess
import sys

import llguidance
import pytest

from lastword.core.endings import StopReason
from lastword.text.grammar.constraint import ConstraintCompiler, Form
from lastword.text.grammar.grammars import from_choices, from_regex
from lastword.text.grammar.vocabulary import Vocabulary
from lastword.text.tokenizer import Tokenizer
from tests.support.tiny import sentencepiece

EOS = 2


@pytest.fixture(params=[False, True], ids=["normalizer", "metaspace"])
def pieces(request, tmp_path):
    sentencepiece(metaspace=request.param).save(str(tmp_path / "tokenizer.json"))
    return Tokenizer(tmp_path / "tokenizer.json")


def guides_for(tokenizer, size=None):
    return ConstraintCompiler(functools.partial(Vocabulary, tokenizer, size or tokenizer.size, {EOS}))


def follow(compiler, grammar):
    return compiler.constraint([Form(grammar, StopReason.CONSTRAINT_COMPLETE)]).copy()


@pytest.mark.parametrize("text", ["the cat", " the cat", "é🦉</s>", "▁", "the cat " * 50])
def test_sentencepiece_spells_forced_text_exactly(pieces, text):
    constraint, token_ids = follow(guides_for(pieces), from_choices([text])), []
    while not constraint.is_finished:
        token_ids.append(int(constraint.allowed_ids([EOS])[-1]))
        constraint.accept(token_ids[-1])
    assert b"".join(map(pieces.token_bytes, token_ids)).decode() == text
    assert (pieces.token_id("▁cat") in token_ids) == ("cat" in text)
    assert EOS not in token_ids


def test_ids_that_only_pad_the_model_are_never_allowed(pieces):
    allowed = follow(guides_for(pieces, pieces.size + 100), from_regex("(?s).*")).allowed_ids([EOS])
    assert (allowed[0], allowed[-1]) == (EOS, pieces.size - 1)


def test_a_grammar_is_compiled_once_and_the_cache_is_bounded(pieces, monkeypatch):
    compiled, matcher = [], llguidance.LLMatcher
    monkeypatch.setattr(llguidance, "LLMatcher", lambda *a, **k: compiled.append(a) or matcher(*a, **k))
    monkeypatch.setattr("lastword.text.grammar.constraint._CACHE_BYTES", 16 << 20)
    compiler = guides_for(pieces)
    for choice in ["a", "a", *map(str, range(100)), "99", "a"]:
        follow(compiler, from_choices([choice]))
    assert len(compiled) == 102


def test_a_server_does_not_import_llguidance_until_it_is_needed():
    check = (
        "import sys, lastword.app.serve, lastword.repository.assembly; assert 'llguidance' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
