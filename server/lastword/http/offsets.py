"""Where tokens lie in their text, though a token may be part of a character."""

import codecs
from collections.abc import Iterator

from lastword.v1 import inference_pb2 as pb


class Offsets:
    """Counts characters, as the tokens' bytes come."""

    def __init__(self, start: int = 0) -> None:
        self.whole = start
        """How many characters the tokens so far have finished."""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, token_bytes: bytes) -> int:
        """Gives the index of the character that has the token's first byte."""
        unfinished, _ = self._decoder.getstate()
        start = self.whole + len((unfinished + token_bytes[:1]).decode(errors="replace")[:-1])
        self.whole += len(self._decoder.decode(token_bytes))
        return start


class TokenSplitter:
    """Cuts an answer's deltas into one for each token that has log-probabilities."""

    def __init__(self) -> None:
        self._offsets = Offsets()
        self._sent = 0

    def split(self, delta: pb.Delta) -> Iterator[pb.Delta]:
        start, whole = self._sent, delta.text  # which protobuf would copy at each reading
        for record in delta.logprobs:
            self._offsets.add(record.token_bytes)
            # Text may trail its tokens, but is never ahead of them.
            text = whole[self._sent - start : self._offsets.whole - start]
            self._sent += len(text)
            yield pb.Delta(text=text, token_ids=[record.token_id], logprobs=[record])
        rest = whole[self._sent - start :]
        self._sent += len(rest)
        if rest or not delta.logprobs:
            yield pb.Delta(text=rest, token_ids=delta.token_ids[len(delta.logprobs) :])
