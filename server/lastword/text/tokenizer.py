"""A model's tokenizer: its tokenizer.json, under the files beside it. Safe to use from several threads.

Decoding goes through each token's bytes, which do not depend on its neighbours. That makes streamed
text equal to text decoded at once, and gives log-probabilities their `token_bytes`.
"""

import functools
import json
import re
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import tokenizers

from lastword.core.errors import ModelError, first_line, invalid, quoted
from lastword.modelfiles.tokenizer_config import read_tokenizer_config
from lastword.system.files import read_text
from lastword.system.stopping import may_stop
from lastword.text.frame import Frame
from lastword.text.tokenizer_edits import apply_config, ends_of, steps_of

MISSING_TOKENIZER_REMEDY = (
    "write it with transformers' AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)"
)

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
_SECONDS_PER_CHARACTER = 5e-7
_BRIEF_CHARACTERS = 1024
_HUGE_CHARACTERS = 1 << 18  # the library takes some hundreds of bytes for each token


class Window:
    """The tokens of a part of a text, with no special ones."""

    def __init__(self, encoding: tokenizers.Encoding) -> None:
        self._encoding = encoding
        self.ids: list[int] = encoding.ids

    def __len__(self) -> int:
        return len(self.ids)

    def span(self, index: int) -> tuple[int, int]:
        """In characters."""
        return self._encoding.token_to_chars(index) or (0, 0)

    def word(self, index: int) -> int:
        return self._encoding.token_to_word(index) or 0


class Tokenizer:
    def __init__(self, path: Path, *, lower_case: bool = False) -> None:
        if not path.exists():
            raise ModelError(f"{path} is missing: {MISSING_TOKENIZER_REMEDY}")
        source = read_text(path)
        try:
            self._library = tokenizers.Tokenizer.from_str(source)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{path} is not a tokenizer: {first_line(error)}") from error
        # Some files pad or truncate, which would change a prompt without a word.
        self._library.no_padding()
        self._library.no_truncation()
        # Each thread keeps its cache of words after the tokenizer is gone, so every reload would leak one.
        if resize_cache := getattr(self._library.model, "_resize_cache", None):
            resize_cache(0)
        self.config = read_tokenizer_config(path.parent)
        self.edits = apply_config(self._library, self.config)
        """How the other files change tokenizer.json, for the fingerprint."""

        self._added = self._library.get_added_tokens_decoder()
        self._controls = {token.content: token for token in self._added.values() if token.special}
        self._control_start = _starts_of(list(self._controls))
        self._breaker = "".join(secrets.choice(_NONCHARACTERS) for _ in range(16))
        remove_breaker = tokenizers.normalizers.Replace(self._breaker, "")
        lower = tokenizers.normalizers.Lowercase() if lower_case else None
        self._library.normalizer = tokenizers.normalizers.Sequence(
            [step for step in (remove_breaker, lower, self._library.normalizer) if step]
        )

        self._decoding = {step["type"] for step in steps_of(self._library.decoder)}
        self._bytes: dict[int, bytes] = {}
        self._one_huge_text = threading.Lock()
        self.kind = type(self._library.model).__name__
        """BPE, Unigram, WordPiece or WordLevel."""
        self.frame, self.pair_frame = self._frame_of("a"), self._frame_of("a", "a")

    @property
    def size(self) -> int:
        return int(self._library.get_vocab_size())

    @property
    def pieces(self) -> dict[int, str]:
        """Each id's token, as tokenizer.json writes it."""
        return {token_id: piece for piece, token_id in self._library.get_vocab().items()}

    @property
    def eos_id(self) -> int | None:
        return self.token_id(token.content) if (token := self.config.named.get("eos_token")) else None

    @property
    def leading_ids(self) -> list[int]:
        """Those that go before a text, such as a BOS."""
        return ends_of(self._library)[0]

    @property
    def drops_type_ids(self) -> bool:
        """Whether tokenizer.json tells the halves of a pair apart, and the model is not to be told."""
        return not self.config.gives_type_ids and any(self._library.encode("a", "a").type_ids)

    @property
    def respelt_ids(self) -> list[int]:
        """The added tokens that do not decode to their own text, such as Gemma's runs of ▁."""
        added = sorted(self._added.items())
        return [token_id for token_id, token in added if self.token_bytes(token_id) != token.content.encode()]

    def is_control(self, token_id: int) -> bool:
        return token_id in self._added and bool(self._added[token_id].special)

    def token_id(self, token: str) -> int | None:
        found: int | None = self._library.token_to_id(token)
        return found

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        """Text that spells a control token becomes that token, unless it went through `as_plain_text`."""
        with self._encoding(len(text)):
            # Unlike `encode`, the batch calls release the GIL.
            return list(self._library.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """On several cores, and with no special tokens."""
        with self._encoding(sum(map(len, texts))):
            return [each.ids for each in self._library.encode_batch_fast(texts, add_special_tokens=False)]

    def window(self, text: str) -> Window:
        with self._encoding(len(text)):
            return Window(self._library.encode_batch([text], add_special_tokens=False)[0])

    @contextmanager
    def _encoding(self, characters: int) -> Iterator[None]:
        """A brief text is never stopped, since llguidance may be the caller and cannot be unwound."""
        with self._one_huge_text if characters > _HUGE_CHARACTERS else nullcontext():
            if characters > _BRIEF_CHARACTERS:
                may_stop(characters * _SECONDS_PER_CHARACTER)
            yield

    def _frame_of(self, text: str, second: str | None = None) -> Frame:
        sample = self._library.encode(text, second)
        type_ids = sample.type_ids if self.config.gives_type_ids else [0] * len(sample)
        return Frame(zip(sample.ids, sample.sequence_ids, type_ids, strict=True))

    def as_plain_text(self, text: str) -> str:
        """Marks `text` so that `encode` finds no control token in it, even as part of a longer text.

        Control tokens are found before normalising. So we break each spelling with a secret marker,
        which the normaliser removes again, and the spelling is then tokenized like any other text.
        """
        return self._control_start.sub(self._break_spelling, text)

    def control_starts(self, text: str) -> Iterator[int]:
        """Where `text` spells a control token."""
        return (match.start() for match in self._control_start.finditer(text))

    def with_marks_unescaped(self, text: str) -> str:
        """For marked text that has since been written as JSON in ASCII, or as Python's repr."""
        return text.replace(json.dumps(self._breaker).strip('"'), self._breaker)

    def _break_spelling(self, match: re.Match[str]) -> str:
        spelling = match["spelling"]
        if len(spelling) == 1 or self._controls[spelling].normalized:
            raise invalid("messages", f"spell {quoted(spelling)}, which this tokenizer cannot keep as text")
        return match[0] + self._breaker

    def token_bytes(self, token_id: int) -> bytes:
        """What the token spells in the middle of a text. Nothing, for an id that only pads the model."""
        if token_id not in self._bytes:
            self._bytes[token_id] = self._spell(token_id)
        return self._bytes[token_id]

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self._library.decode_batch([list(token_ids)], skip_special_tokens=False)[0])

    def _spell(self, token_id: int) -> bytes:
        """The library's decoder gives only whole characters, so tokens that may be parts are read here."""
        if (token := self._library.id_to_token(token_id)) is None:
            return b""
        if "ByteLevel" in self._decoding and set(token) <= (alphabet := _byte_level_alphabet()).keys():
            return b"".join(alphabet[letter] for letter in token)
        if "ByteFallback" in self._decoding and (match := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(match[1])
        # Decoders treat the first token and the last specially, so this one goes between two others.
        decode = self._library.decoder.decode if self._decoding else " ".join
        first, last = decode(["a"]), decode(["a", "z"]).removeprefix(decode(["a"]))
        return str(decode(["a", token, "z"])).removeprefix(first).removesuffix(last).encode()


def _starts_of(spellings: Sequence[str]) -> re.Pattern[str]:
    """Matches the first character of each spelling, so that overlapping ones are all found."""
    alternatives = "|".join(map(re.escape, spellings)) or "(?!)"
    # Some have a thousand spellings, which are too many to try at every character.
    firsts = "|".join({re.escape(spelling[0]) for spelling in spellings})
    return re.compile(f"(?={firsts})(?=(?P<spelling>{alternatives})).", re.DOTALL)


@functools.cache
def _byte_level_alphabet() -> dict[str, bytes]:
    """Byte-level vocabularies write visible Latin-1 bytes as themselves, and the rest from U+0100 up."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    invisible = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): bytes([byte]) for byte in visible} | {
        chr(0x100 + index): bytes([byte]) for index, byte in enumerate(invisible)
    }
