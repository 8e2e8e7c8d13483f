"""From callers' strings to an encoder's tokens. Safe to use from several threads."""

import functools
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lastword.core.errors import Refusal, TooLong, invalid, quoted
from lastword.core.requests import Text
from lastword.system.stopping import may_stop
from lastword.text.long_texts import WHOLE_CHARACTERS, Reading
from lastword.text.tokenizer import Tokenizer
from lastword.text.truncation import kept_of_pair
from lastword.text.words import find_words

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

    def special_count(self, *, in_pairs: bool) -> int:
        """The tokens that even empty texts come to."""
        return (self.tokenizer.pair_frame if in_pairs else self.tokenizer.frame).size

    def texts(
        self, texts: Sequence[str], *, prompt_name: str = "", truncate: bool = False
    ) -> tuple[Text, ...]:
        prompt = self.prompts.choose(prompt_name)
        unpooled = self._unpooled(prompt)
        return tuple(
            self._text(f"texts[{index}]", reading, truncate, unpooled)
            for index, reading in enumerate(self._readings(prompt + text for text in texts))
        )

    def texts_with_words(self, texts: Sequence[str], *, truncate: bool = False) -> tuple[Text, ...]:
        encoded = []
        for index, reading in enumerate(self._readings(texts)):
            text = self._text(f"texts[{index}]", reading, truncate)
            own_ids = reading.ids[: len(text) - self.tokenizer.frame.size]
            encoded.append(replace(text, words=find_words(self.tokenizer, texts[index], own_ids)))
        return tuple(encoded)

    def texts_or_pairs(
        self, texts: Sequence[str], seconds: Sequence[str], *, truncate: bool = False
    ) -> tuple[Text, ...]:
        """A text is alone if its second is empty, or there are none."""
        if not any(seconds):
            return self.texts(texts, truncate=truncate)
        firsts = self._readings(self.prompts.default + text for text in texts)
        return tuple(
            self._pair(f"texts[{index}]", "its pair", first, second, truncate)
            if seconds[index]
            else self._text(f"texts[{index}]", first, truncate)
            for index, (first, second) in enumerate(zip(firsts, self._readings(seconds), strict=True))
        )

    def pairs(
        self, query: str, documents: Sequence[str], *, truncate: bool = False, document_tokens: int = 0
    ) -> tuple[Text, ...]:
        """With `document_tokens`, each document is first cut to that many."""
        asked = Reading(self.tokenizer, self.prompts.default + query)
        asked.reach(self.context_length + 1)
        if (count := asked.count + self.tokenizer.frame.size) > self.context_length and not truncate:
            raise self._too_long("query", "is", count, [asked])
        encoded = []
        for index, document in enumerate(self._readings(documents)):
            kept = self._start_of(document, document_tokens) if document_tokens else document
            pair = self._pair(f"documents[{index}]", "the query", asked, kept, truncate, asked.ids)
            encoded.append(replace(pair, truncated_count=pair.truncated_count + document.count - kept.count))
        return tuple(encoded)

    def _text(self, field: str, reading: Reading, truncate: bool, unpooled: int = 0) -> Text:
        frame = self.tokenizer.frame
        reading.reach((room := self.context_length - frame.size) + 1)
        ids = array("i", frame.ids([reading.ids[:room]]))
        text = Text(ids, None, unpooled, truncated_count=max(0, reading.count - room))
        return self._checked(field, "is", text, truncate, [reading])

    def _pair(
        self,
        field: str,
        other: str,
        first: Reading,
        second: Reading,
        truncate: bool,
        shared: Sequence[int] = (),
    ) -> Text:
        """`shared` is a query's ids, of which thousands of pairs must not each hold a copy."""
        frame = self.tokenizer.pair_frame
        kept = kept_of_pair(first, second, room=self.context_length - frame.size)
        halves = (shared or array("i", first.ids[: kept[0]]), array("i", second.ids[: kept[1]]))
        length = sum(kept) + frame.size
        pair = Text(
            OnDemand(length, lambda: frame.ids([*map(itertools.islice, halves, kept)])),
            OnDemand(length, functools.partial(frame.type_ids, kept)),
            truncated_count=first.count + second.count - sum(kept),
        )
        return self._checked(field, f"and {other} are", pair, truncate, [first, second])

    def _start_of(self, reading: Reading, count: int) -> Reading:
        reading.reach(count + 1)
        return Reading(self.tokenizer, "", reading.ids[:count])

    def _readings(self, texts: Iterable[str]) -> Iterator[Reading]:
        for batch in _batches(texts):
            wholes = iter(
                self.tokenizer.encode_all([text for text in batch if len(text) <= WHOLE_CHARACTERS])
            )
            for text in batch:
                may_stop()
                yield Reading(self.tokenizer, text, next(wholes) if len(text) <= WHOLE_CHARACTERS else None)

    def _checked(
        self, field: str, verb: str, text: Text, truncate: bool, readings: Sequence[Reading]
    ) -> Text:
        if text.truncated_count and not truncate:
            raise self._too_long(field, verb, len(text) + text.truncated_count, readings)
        if len(text) <= text.unpooled_count:
            raise invalid(field, "has no tokens, and this model needs at least one")
        # It would fail a step, and with it other callers' texts.
        if self.vocabulary and (largest := max(text.token_ids)) >= self.vocabulary:
            token = quoted(self.tokenizer.decode([largest]))
            raise invalid(field, f"has the token {token}, which the model lacks: leave it out")
        return text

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


class OnDemand(Sequence[int]):
    def __init__(self, length: int, make: Callable[[], Iterator[int]]) -> None:
        self._length, self._make = length, make

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return self._make()

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]
