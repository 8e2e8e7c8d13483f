"""Follows a constraint without a server, through the same masks that a model draws from."""

import functools
import json
from collections import defaultdict

import numpy as np

from lastword.core.endings import StopReason
from lastword.text.grammar.constraint import ConstraintCompiler, Form
from lastword.text.grammar.grammars import from_lark_or_gbnf, from_schema
from lastword.text.grammar.vocabulary import Vocabulary
from lastword.text.tokenizer import Tokenizer
from tests.support.smollm import EOS, VOCABULARY, smollm_file


@functools.cache
def _model():
    tokenizer = Tokenizer(smollm_file("tokenizer.json"))
    vocabulary = Vocabulary(tokenizer, VOCABULARY, {EOS})
    ids = defaultdict(list)
    for token_id, token in enumerate(vocabulary.tokens[:VOCABULARY]):
        ids[token].append(token_id)
    return tokenizer, ConstraintCompiler(lambda: vocabulary), dict(ids)


def compiler():
    """SmolLM2's, for tests to share."""
    return _model()[1]


def schema_constraint(schema):
    return compiler().constraint([Form(from_schema(schema), StopReason.CONSTRAINT_COMPLETE, json_after=())])


def grammar_constraint(text):
    grammar = from_lark_or_gbnf(text, _model()[0].token_id, {EOS, VOCABULARY})
    return compiler().constraint([Form(grammar, StopReason.CONSTRAINT_COMPLETE)])


def completes(constraint, text):
    """Whether a model that wants to write `text` may, and has then made a whole match."""
    constraint, rest, ids = constraint.copy(), text.encode(), _model()[2]
    while rest:
        allowed = _mask([] if constraint.is_finished else constraint.allowed_ids([]))
        heads = (rest[:length] for length in range(min(len(rest), 24), 0, -1))
        fitting = ((head, token_id) for head in heads for token_id in ids.get(head, ()) if allowed[token_id])
        head, token_id = next(fitting, (None, None))
        if head is None:
            return False
        constraint.accept(token_id)
        rest = rest[len(head) :]
    return constraint.outcome is StopReason.CONSTRAINT_COMPLETE


def spelling_ids(text, rng):
    """One of the many ways to write `text` in tokens."""
    rest, ids, written = text.encode(), _model()[2], []
    while rest:
        heads = [rest[:length] for length in range(1, min(len(rest), 12) + 1) if rest[:length] in ids]
        head = heads[-1] if rng.random() < 0.7 else rng.choice(heads)
        written.append(ids[head][0])
        rest = rest[len(head) :]
    return written


def babble(constraint, rng, favourites, most_tokens=150):
    """The whole match that a model with few ideas writes, or None if it runs on."""
    (tokenizer, _, ids), constraint, written = _model(), constraint.copy(), []
    liked = [EOS, *(token_id for text in favourites for token_id in ids.get(text.encode(), ()))]
    while not constraint.is_finished:
        if len(written) == most_tokens:
            return None
        allowed = constraint.allowed_ids([EOS])
        mask = _mask(allowed)
        options = [token_id for token_id in liked if mask[token_id]]
        if (token_id := int(rng.choice(options if options and rng.random() < 0.9 else allowed))) == EOS:
            break
        constraint.accept(token_id)
        written.append(token_id)
    assert constraint.outcome is StopReason.CONSTRAINT_COMPLETE
    return b"".join(map(tokenizer.token_bytes, written)).decode()


def strictly_parsed(text):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, object_pairs_hook=without_repeats)


def shuffled(value, rng):
    """The same value, with the keys of each object in another order."""
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


def _mask(allowed):
    mask = np.zeros(VOCABULARY, bool)
    mask[allowed] = True
    return mask
