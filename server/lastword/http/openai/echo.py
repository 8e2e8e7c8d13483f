"""The text of a completion, which `echo` begins with the prompt, and where each token lies in it."""

import bisect
import codecs
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lastword.http.offsets import Offsets
from lastword.v1 import inference_pb2 as pb


@dataclass(frozen=True)
class Stretch:
    """Some of a choice's text, and some of its tokens, each with the index of its first character."""

    text: str = ""
    prompt_tokens: list[tuple[pb.TokenLogprob | pb.UnscoredToken, int]] = field(default_factory=list)
    answer_tokens: list[tuple[pb.TokenLogprob, int]] = field(default_factory=list)


class VerbatimEcho:
    """A prompt as the caller wrote it. Its tokens need not spell that: there may be a BOS, for one."""

    def __init__(self, text: str, byte_ranges: Iterable[pb.ByteRange]) -> None:
        self._unsent, self._length = text, len(text)
        self._starts = _character_starts(text, byte_ranges)

    def add(self, token_bytes: bytes) -> tuple[str, int]:
        """Gives the text that may now be sent, and where the token starts."""
        text, self._unsent = self._unsent, ""
        return text, next(self._starts, self._length)

    def finish(self) -> tuple[str, int]:
        """Gives the last of the text, and the length of it all."""
        return self._unsent, self._length


class SpeltEcho:
    """A prompt as its tokens spell it."""

    def __init__(self) -> None:
        self._offsets = Offsets()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, token_bytes: bytes) -> tuple[str, int]:
        return self._decoder.decode(token_bytes), self._offsets.add(token_bytes)

    def finish(self) -> tuple[str, int]:
        unfinished = self._decoder.decode(b"", final=True)
        return unfinished, self._offsets.whole + len(unfinished)


class ChoiceText:
    """Makes a Stretch of each event of one choice."""

    def __init__(self, echo: VerbatimEcho | SpeltEcho | None) -> None:
        self._echo = echo
        self._offsets = None if echo else Offsets()

    def begin(self, started: pb.Started) -> Stretch:
        return self._echoed([started.first_prompt_token])

    def add(self, delta: pb.Delta) -> Stretch:
        if delta.prompt_logprobs:
            return self._echoed(delta.prompt_logprobs)
        return self._answered(delta.text, delta.logprobs)

    def end(self, done: pb.Done) -> Stretch:
        # Those who score a prompt ask for one more token and drop the last, so even an EOS must be listed.
        is_listed = self._echo and done.HasField("stop_token_logprob")
        return self._answered("", [done.stop_token_logprob] if is_listed else [])

    def _echoed(self, tokens: Iterable[pb.TokenLogprob | pb.UnscoredToken]) -> Stretch:
        if not self._echo:
            return Stretch()
        added = [(token, *self._echo.add(token.token_bytes)) for token in tokens]
        return Stretch("".join(text for _, text, _ in added), [(token, start) for token, _, start in added])

    def _answered(self, text: str, tokens: Iterable[pb.TokenLogprob]) -> Stretch:
        if self._offsets is None:
            assert self._echo
            rest, length = self._echo.finish()
            text, self._offsets = rest + text, Offsets(length)
        return Stretch(
            text, answer_tokens=[(token, self._offsets.add(token.token_bytes)) for token in tokens]
        )


def _character_starts(text: str, byte_ranges: Iterable[pb.ByteRange]) -> Iterator[int]:
    ends = list(itertools.accumulate(len(character.encode()) for character in text))
    for byte_range in byte_ranges:
        yield bisect.bisect_right(ends, byte_range.start)
