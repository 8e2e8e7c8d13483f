"""Ollama's names ignore case."""

from contextlib import suppress

from lastword.core.errors import Refusal
from lastword.http.exchange import Exchange


async def our_spelling(exchange: Exchange, name: str) -> str:
    if not name:
        return name
    with suppress(Refusal):
        _, tag = exchange.services.catalog.find(name, None, None)
        if not isinstance(tag, str) or tag.islower():
            return name
    models = (await exchange.services.models.list(exchange.headers)).models
    known = {each.lower(): each for model in models for each in (*model.aliases, model.name)}
    stem, _, text = name.lower().rpartition(":")
    return known.get(name.lower()) or (f"{known[stem]}:{text}" if stem in known else name)
