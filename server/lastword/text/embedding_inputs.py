"""From callers' strings to an encoder's tokens. Safe to use from several threads."""

import functools
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lastword.core.errors import Refusal, TooLong, invalid, quoted
from lastword.core.requests import Text
from lastword.system.stopping import may_stop
from lastword.text.frame import Frame
from lastword.text.long_texts import WHOLE_CHARACTERS, Reading
from lastword.text.tokenizer import Tokenizer
from lastword.text.truncation import kept_of_pair

# The library's encodings are many times the size of their ids, and reading them holds the GIL.
_TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class Prompts:
    """What a model wants put before a text, such as "query: "."""

    by_name: Mapping[str, str] = field(default_factory=dict)
    default: str = ""
    are_pooled: bool = True

    def choose(self, name: str) -> str:
        if name and name not in self.by_name:
            known = ", ".join(sorted(self.by_name)) or "none until config.pbtxt sets prompt.NAME"
            raise invalid("prompt_name", f"is {quoted(name)}, but the model's prompts are: {known}")
        return self.by_name[name] if name else self.default


@dataclass(frozen=True)
class EmbeddingInputs:
    tokenizer: Tokenizer
    context_length: int
    prompts: Prompts
    vocabulary: int | None = None
    """The model's. Some tokenizers have tokens past its end."""

    def texts(
        self, texts: Sequence[str], *, prompt_name: str = "", truncate: bool = False
    ) -> tuple[Text, ...]:
        prompt = self.prompts.choose(prompt_name)
        frame, unpooled = self.tokenizer.frame, self._unpooled(prompt)
        room, encoded = self.context_length - frame.size, []
        for index, reading in enumerate(self._readings(prompt + text for text in texts)):
            reading.reach(room + 1)
            ids = array("i", frame.ids([reading.ids[:room]]))
            encoded.append(Text(ids, None, unpooled, truncated_count=max(0, reading.count - room)))
            self._check(f"texts[{index}]", encoded[-1], truncate, [reading])
        return tuple(encoded)

    def pairs(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> tuple[Text, ...]:
        asked = Reading(self.tokenizer, self.prompts.default + query)
        asked.reach(self.context_length + 1)
        if (count := asked.count + self.tokenizer.frame.size) > self.context_length and not truncate:
            raise self._too_long("query", "is", count, [asked])
        frame, encoded = self.tokenizer.pair_frame, []
        for index, document in enumerate(self._readings(documents)):
            kept = kept_of_pair(asked, document, room=self.context_length - frame.size)
            halves = (asked.ids, array("i", document.ids[: kept[1]]))
            encoded.append(_pair(frame, halves, kept, lost=asked.count + document.count - sum(kept)))
            self._check(f"documents[{index}]", encoded[-1], truncate, [asked, document])
        return tuple(encoded)

    def _readings(self, texts: Iterable[str]) -> Iterator[Reading]:
        for batch in _batches(texts):
            wholes = iter(
                self.tokenizer.encode_all([text for text in batch if len(text) <= WHOLE_CHARACTERS])
            )
            for text in batch:
                may_stop()
                yield Reading(self.tokenizer, text, next(wholes) if len(text) <= WHOLE_CHARACTERS else None)

    def _check(self, field: str, text: Text, truncate: bool, readings: Sequence[Reading]) -> None:
        if text.truncated_count and not truncate:
            verb = "and the query are" if text.type_ids else "is"
            raise self._too_long(field, verb, len(text) + text.truncated_count, readings)
        if len(text) <= text.unpooled_count:
            raise invalid(field, "has no tokens, and this model needs at least one")
        # It would fail a step, and with it other callers' texts.
        if self.vocabulary and (largest := max(text.token_ids)) >= self.vocabulary:
            token = quoted(self.tokenizer.decode([largest]))
            raise invalid(field, f"has the token {token}, which the model lacks: leave it out")

    def _unpooled(self, prompt: str) -> int:
        if self.prompts.are_pooled or not prompt:
            return 0
        ids = self.tokenizer.encode(prompt, add_special_tokens=True)
        return len(ids) - 1 if ids and self.tokenizer.is_control(ids[-1]) else len(ids)

    def _too_long(self, field: str, verb: str, count: int, readings: Sequence[Reading]) -> Refusal:
        verb += "" if all(reading.is_whole for reading in readings) else " about"
        problem = f"{field} {verb} {count:,} tokens, and the model takes {self.context_length:,}"
        return TooLong(f"{problem}: shorten it, or set truncate", field, self.context_length, count)


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, characters = [], 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if len(batch) == _TEXTS_AT_ONCE or characters > WHOLE_CHARACTERS:
            yield batch
            batch, characters = [], 0
    yield batch


def _pair(frame: Frame, halves: Sequence[Sequence[int]], kept: tuple[int, int], lost: int) -> Text:
    """Its ids are joined only when they are read, or each of thousands would hold a copy of the query."""
    length = sum(kept) + frame.size
    ids = _OnDemand(length, lambda: frame.ids([*map(itertools.islice, halves, kept)]))
    return Text(ids, _OnDemand(length, functools.partial(frame.type_ids, kept)), truncated_count=lost)


class _OnDemand(Sequence[int]):
    def __init__(self, length: int, make: Callable[[], Iterator[int]]) -> None:
        self._length, self._make = length, make

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return self._make()

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]
