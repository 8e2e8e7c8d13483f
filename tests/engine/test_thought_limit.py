"""A limit on thought under a draft model and in a batch. tests/server/test_formats.py has each format."""

from lastword.core.requests import Sampling
from lastword.core.thoughts import Thoughts, thought_marks
from lastword.text.calls.thought_limit import ThoughtLimit
from lastword.text.grammar.vocabulary import Vocabulary
from tests.engine.test_draft_models import VOCABULARY, Pair, request


def test_a_draft_model_guesses_through_a_closing_and_changes_no_token(tokenizer):
    vocabulary = Vocabulary(tokenizer, tokenizer.size, ())
    closing = vocabulary(b" and that is it")
    assert max(closing) < VOCABULARY
    marks = thought_marks(opening="<", too_late="", closing=" and that is it", recurs=False)

    def limited(limit):
        thoughts = Thoughts(marks, is_open=True, limit=limit)
        constraint = ThoughtLimit(thoughts, [" and that is it"], None, vocabulary, tokenizer.token_bytes)
        return request(max_tokens=40, constraint=constraint, sampling=Sampling(seed=limit))

    tokens = Pair().answer(limited(20), limited(0), limited(7))
    assert [token.token_id for token in tokens[20 : 20 + len(closing)]] == closing
    assert any(token.was_guessed for token in tokens[20 : 20 + len(closing)])
