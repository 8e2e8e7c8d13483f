"""Texts and pairs for a model that reads them through its chat template, as Qwen3-Reranker does.

The messages are sentence-transformers': a prompt as `system`, then a `user`, or a `query` and a `document`.
What is too long loses its end, and keeps the template's, where the model gives its answer.
"""

import itertools
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lastword.core.errors import ModelError, Refusal
from lastword.core.requests import Text
from lastword.system.stopping import may_stop
from lastword.text.chat_template import ChatTemplate
from lastword.text.embedding_inputs import EmbeddingInputs, OnDemand
from lastword.text.long_texts import Reading
from lastword.text.words import window_over

_ALONE, _PAIR = ("user",), ("query", "document")


@dataclass(frozen=True, kw_only=True)
class TemplatedInputs(EmbeddingInputs):
    template: ChatTemplate
    variables: Mapping[str, Any]

    def check_template(self, *, in_pairs: bool) -> None:
        """Many templates drop a role that they do not know, and every text would then have one result."""
        roles = _PAIR if in_pairs else _ALONE
        try:
            prompt = self._render(self.prompts.default, [f"probe_{role}" for role in roles])
        except Refusal as refusal:
            raise ModelError(f"in a trial the {refusal}") from refusal
        if lost := [role for role in roles if f"probe_{role}" not in prompt]:
            raise ModelError(f"the chat template leaves out the text of a message with the role {lost[0]}")

    def special_count(self, *, in_pairs: bool) -> int:
        return len(self._ids(self.prompts.default, [""] * (1 + in_pairs)))

    def texts(
        self, texts: Sequence[str], *, prompt_name: str = "", truncate: bool = False
    ) -> tuple[Text, ...]:
        prompt = self.prompts.choose(prompt_name)
        return tuple(
            self._templated(f"texts[{index}]", "is", prompt, [text], truncate)
            for index, text in enumerate(texts)
        )

    def texts_or_pairs(
        self, texts: Sequence[str], seconds: Sequence[str], *, truncate: bool = False
    ) -> tuple[Text, ...]:
        encoded = []
        for index, (text, second) in enumerate(itertools.zip_longest(texts, seconds)):
            verb, halves = ("and its pair are", [text, second]) if second else ("is", [text])
            encoded.append(self._templated(f"texts[{index}]", verb, self.prompts.default, halves, truncate))
        return tuple(encoded)

    def pairs(
        self, query: str, documents: Sequence[str], *, truncate: bool = False, document_tokens: int = 0
    ) -> tuple[Text, ...]:
        prompt, query_lost = self.prompts.default, 0
        alone = self._templated("query", "is", prompt, [query, ""], truncate)
        if truncate and len(alone) == self.context_length:  # which would leave nothing of any document
            room = self.context_length - self.special_count(in_pairs=True)
            query, query_lost = self._cut(query, max(room // 2, 1))
            alone = self._templated("query", "is", prompt, [query, ""], truncate)
        encoded = []
        for index, whole in enumerate(documents):
            document, lost = self._cut(whole, document_tokens) if document_tokens else (whole, 0)
            pair = self._templated(
                f"documents[{index}]", "and the query are", prompt, [query, document], truncate
            )
            ids = _sharing_start(pair.token_ids, alone.token_ids)
            encoded.append(
                replace(pair, token_ids=ids, truncated_count=pair.truncated_count + query_lost + lost)
            )
        return tuple(encoded)

    def _templated(self, field: str, verb: str, prompt: str, halves: Sequence[str], truncate: bool) -> Text:
        may_stop()
        reading = Reading(self.tokenizer, self._render(prompt, halves))
        reading.reach(self.context_length + 1)
        ids = array("i", reading.ids[: self.context_length])
        if (lost := reading.count - len(ids)) and (ending := self._ending(prompt, len(halves))[-len(ids) :]):
            ids[-len(ending) :] = array("i", ending)
        return self._checked(field, verb, Text(ids, truncated_count=lost), truncate, [reading])

    def _ending(self, prompt: str, halves: int) -> list[int]:
        """The ids that come after any texts."""
        one, other = (self._ids(prompt, [filler] * halves)[::-1] for filler in ("0", "1 2"))
        return one[: _common_length(one, other)][::-1]

    def _cut(self, text: str, count: int) -> tuple[str, int]:
        """The text of its first tokens, and how many more it had."""
        reading = Reading(self.tokenizer, text)
        reading.reach(count + 1)
        if reading.count <= count:
            return text, 0
        _, end = window_over(self.tokenizer, text, reading.ids[:count]).span(count - 1)
        return text[:end], reading.count - count

    def _ids(self, prompt: str, halves: Sequence[str]) -> list[int]:
        return self.template.tokenize(self._render(prompt, halves))

    def _render(self, prompt: str, halves: Sequence[str]) -> str:
        turns = [("system", prompt)] if prompt else []
        turns += zip(_PAIR if len(halves) == 2 else _ALONE, halves, strict=True)
        messages = [{"role": role, "content": content} for role, content in turns]
        return self.template.render(messages, {"add_generation_prompt": False, **self.variables})


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(itertools.takewhile(bool, map(int.__eq__, one, other)))


def _sharing_start(ids: Sequence[int], shared: Sequence[int]) -> Sequence[int]:
    """Or each of thousands of pairs would hold a copy of the query."""
    count = _common_length(ids, shared)
    own = ids[count:]
    return OnDemand(len(ids), lambda: itertools.chain(itertools.islice(shared, count), own))
