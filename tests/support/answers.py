"""Follows a chat's answer without a server, through the masks and the splitter that a stream would use."""

import json
import random
from dataclasses import dataclass

import numpy as np

from lastword.core.requests import Sampling
from lastword.requests.generate import validate
from lastword.requests.model import Capacity, Generator
from lastword.text.chat_template import ChatTemplate
from lastword.v1 import inference_pb2 as pb
from tests.support.constrained import strictly_parsed


def model_of(tokenizer, template, context_length=100_000, eos_ids=(), **special_tokens):
    return Generator(
        name="model",
        version=1,
        fingerprint="",
        capacity=Capacity(),
        tokenizer=tokenizer,
        vocabulary=tokenizer.size,
        context_length=context_length,
        provider="",
        weight_bytes=0,
        chat_template=ChatTemplate(template, special_tokens, tokenizer),
        eos_ids=frozenset(eos_ids),
        default_sampling=Sampling(),
        default_max_tokens=1,
        cache_bytes_per_token=0,
        cache_token_capacity=0,
    )


def request_of(model, schemas=None, *, strict=False, **fields):
    """`schemas` has each tool's parameters, by its name."""
    tools = [
        {"name": name, "description": f"Does {name}.", "parameters": json.dumps(schema), "strict": strict}
        for name, schema in (schemas or {}).items()
    ]
    fields = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools} | fields
    return validate(pb.GenerateRequest(**fields), model, b"")


@dataclass
class Reading:
    kinds: list
    """Each character, after the name of its kind."""
    calls: list

    def text(self, kind):
        return "".join(character for each, character in self.kinds if each == kind)


def by_character(pieces):
    return [piece.part(at, at + 1) for piece in pieces for at in range(len(piece.text))]


def read(request, text):
    """Checks on the way that nothing is lost, and that no way of cutting the text makes a difference."""

    def cut_as(texts):
        splitter = request.splitter()
        pieces = [piece for each in texts for piece in splitter.add(each)] + splitter.finish()
        return by_character(pieces), splitter.calls

    (pieces, calls), size = cut_as([text]), random.Random(text).randint(2, 9)
    assert "".join(piece.text for piece in pieces) == text
    assert cut_as(text) == cut_as(text[at : at + size] for at in range(0, len(text), size)) == (pieces, calls)
    for place, call in enumerate(calls):
        own = [piece.call for piece in pieces if piece.call and piece.call.place == place]
        assert ("".join(each.name for each in own), "".join(each.arguments for each in own)) == call
    return Reading(
        [(piece.kind.name, piece.text) for piece in pieces],
        [(name, strictly_parsed(arguments)) for name, arguments in calls],
    )


def outcome_of(model, request, text):
    """How an answer ends that is written in the tokenizer's own tokens, or REFUSED with what it came to."""
    constraint, written = request.constraint.copy(), b""
    for token_id in model.tokenizer.encode(text, add_special_tokens=False):
        if constraint.is_finished or token_id not in constraint.allowed_ids([]):
            return f"REFUSED {model.tokenizer.token_bytes(token_id)} after {written}"
        constraint.accept(token_id)
        written += model.tokenizer.token_bytes(token_id)
    if not (constraint.is_finished or min(model.eos_ids) in constraint.allowed_ids(model.eos_ids)):
        return f"REFUSED the end after {written}"
    return constraint.outcome.name if constraint.outcome else "EOS"


def babbled(model, request, rng, favourites, most_tokens=200):
    """The whole answer of a model with few ideas, or None if it runs on."""
    tokenizer, constraint, written = model.tokenizer, request.constraint.copy(), []
    liked = [tokenizer.encode(text, add_special_tokens=False) for text in favourites]
    while not constraint.is_finished:
        if len(written) >= most_tokens:
            return None
        is_allowed = np.zeros(model.vocabulary, bool)
        is_allowed[allowed := constraint.allowed_ids([])] = True
        options = [token_ids for token_ids in liked if is_allowed[token_ids[0]]]
        wanted = rng.choice(options) if options and rng.random() < 0.9 else [int(rng.choice(allowed))]
        for index, token_id in enumerate(wanted):
            if index and (constraint.is_finished or token_id not in constraint.allowed_ids([])):
                break
            constraint.accept(token_id)
            written.append(token_id)
    return b"".join(map(tokenizer.token_bytes, written)).decode()
