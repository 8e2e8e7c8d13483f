"""A model whose tokens are bytes, so that its masks cost little."""

import functools
import tempfile
from pathlib import Path

import tokenizers

from lastword.text.tokenizer import Tokenizer
from tests.support.answers import model_of


@functools.cache
def _tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    library = tokenizers.Tokenizer(tokenizers.models.BPE({each: at for at, each in enumerate(alphabet)}, []))
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.decoder = tokenizers.decoders.ByteLevel()
    library.add_special_tokens(["<|eos|>"])
    with tempfile.TemporaryDirectory() as folder:
        library.save(f"{folder}/tokenizer.json")
        return Tokenizer(Path(folder, "tokenizer.json"))


EOS = 256


@functools.cache
def byte_model(template):
    return model_of(_tokenizer(), template, eos_ids=[EOS])


def written(request, wanted, rng=None):
    """What the constraint lets a model write of the text that it wants, and the outcome if it may end there.

    With `rng` it goes on at random, towards an end.
    """
    tokenizer, constraint, token_ids = _tokenizer(), request.constraint and request.constraint.copy(), []
    wishes = tokenizer.encode(wanted.replace("<|eos|>", ""), add_special_tokens=False)[::-1]
    if not constraint:
        return tokenizer.decode(wishes[::-1]), None
    closers = tokenizer.encode('"]},:1a', add_special_tokens=False)
    while not constraint.is_finished and (wishes or (rng and len(token_ids) < 300)):
        allowed = range(EOS) if constraint.is_free else constraint.allowed_ids([]).tolist()
        if wishes and wishes[-1] not in allowed and len(allowed) != 1:
            wishes.pop()
            continue
        if not allowed or (not wishes and constraint.outcome and rng.random() < 0.3):
            break
        if wishes:
            token_id = wishes.pop() if wishes[-1] in allowed else allowed[0]
        else:
            liked = [each for each in closers if each in allowed]
            token_id = rng.choice(liked if liked and rng.random() < 0.6 else allowed)
        constraint.accept(token_id)
        token_ids.append(token_id)
    return tokenizer.decode(token_ids), constraint.outcome
