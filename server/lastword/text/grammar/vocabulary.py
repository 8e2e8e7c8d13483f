"""A model's tokens, in the shape that llguidance's TokenizerWrapper reads."""

from collections.abc import Collection

from lastword.text.tokenizer import Tokenizer

_LOOKAHEAD = 256  # characters; all the forced text comes at each step, but only its first token is used


class Vocabulary:
    bos_token_id = None

    def __init__(
        self, tokenizer: Tokenizer, size: int, eos_ids: Collection[int], tags: Collection[str] = ()
    ) -> None:
        """`size` is the model's, which may be above the tokenizer's. Ids that spell nothing match nothing."""
        self.tokens = [*map(tokenizer.token_bytes, range(size)), b"<end of answer>"]
        self.eos_token_id = size
        """An id past the model's, which stands for whichever ids end a request's answer."""
        # Tags count as text, so that one grammar serves whether or not a model has tokens for them.
        controls = {token_id for token_id in range(size) if tokenizer.is_control(token_id)}
        controls -= {tokenizer.token_id(tag) for tag in tags}
        self.special_token_ids = sorted({*controls, *eos_ids, size})
        """No text in a grammar matches these."""
        self._special = frozenset(self.special_token_ids)
        self._tokenizer = tokenizer
        self._id_of_byte = {token[0]: index for index, token in enumerate(self.tokens) if len(token) == 1}

    def __call__(self, data: bytes) -> list[int]:
        """Tokenizes text that a grammar forces, so that the model reads it as it would have written it."""
        head = data.decode()[:_LOOKAHEAD]
        return self._canonical(head) + self.bytewise(data[len(head.encode()) :])

    def _canonical(self, text: str) -> list[int]:
        data = text.encode()
        # SentencePiece puts a space before a text, which a newline then takes in its place.
        for lead in ("", "\n"):
            token_ids = self._tokenizer.encode(lead + text, add_special_tokens=False)
            if ending := self._ending_that_spells(data, token_ids):
                return ending
        return self.bytewise(data)

    def bytewise(self, data: bytes) -> list[int]:
        return [self._id_of_byte[byte] for byte in data if byte in self._id_of_byte]

    def _ending_that_spells(self, data: bytes, token_ids: list[int]) -> list[int]:
        start, left = len(token_ids), len(data)
        while start and left:
            start -= 1
            token_id = token_ids[start]
            if token_id in self._special or not data.endswith(self._tokenizer.token_bytes(token_id), 0, left):
                return []
            left -= len(self._tokenizer.token_bytes(token_id))
        return [] if left else token_ids[start:]
