"""From callers' strings to an encoder's tokens. Safe to use from several threads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lastword.core.errors import Refusal, TooLong, invalid, quoted
from lastword.core.requests import Text
from lastword.text.tokenizer import Tokenizer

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
        return self._encode("texts", [prompt + text for text in texts], truncate, self._unpooled(prompt))

    def pairs(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> tuple[Text, ...]:
        query = self._shortened(self.prompts.default + query, truncate)
        return self._encode("documents", [(query, document) for document in documents], truncate)

    def _shortened(self, query: str, truncate: bool) -> str:
        """The query is tokenized again with each document, so a huge one must not get that far."""
        tokens = self.tokenizer.encode_with_offsets(query)
        if len(tokens) > self.context_length and not truncate:
            raise self._too_long("query", "is", len(tokens))
        if len(tokens) <= (plenty := 4 * self.context_length):
            return query
        _, _, end = tokens[plenty]
        return query.encode()[:end].decode(errors="ignore")

    def _encode(
        self, name: str, inputs: Sequence[str] | Sequence[tuple[str, str]], truncate: bool, unpooled: int = 0
    ) -> tuple[Text, ...]:
        texts: list[Text] = []
        for first in range(0, len(inputs), _TEXTS_AT_ONCE):
            for text in self.tokenizer.encode_all(
                inputs[first : first + _TEXTS_AT_ONCE], self.context_length
            ):
                self._check(f"{name}[{len(texts)}]", text, truncate, unpooled)
                texts.append(replace(text, unpooled_count=unpooled) if unpooled else text)
        return tuple(texts)

    def _check(self, field: str, text: Text, truncate: bool, unpooled: int) -> None:
        if text.truncated_count and not truncate:
            verb = "and the query are" if text.type_ids else "is"
            raise self._too_long(field, verb, len(text) + text.truncated_count)
        if len(text) <= unpooled:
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

    def _too_long(self, field: str, verb: str, count: int) -> Refusal:
        problem = f"{field} {verb} {count:,} tokens, and the model takes {self.context_length:,}"
        return TooLong(f"{problem}: shorten it, or set truncate", field, self.context_length, count)
