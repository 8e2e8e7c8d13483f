"""Picks an answer up from what its caller already has.

Nothing was stored. Draws depend on the seed and the token's index alone, and penalties, stops, grammars,
shifts and held text on the ids alone, so replaying the ids puts a sequence back exactly where it was.
"""

import dataclasses
import functools
from dataclasses import dataclass

from lastword.core.constraint import ConstraintError
from lastword.core.endings import Ending, StopReason
from lastword.core.errors import invalid
from lastword.core.limits import check_count, check_range
from lastword.core.requests import Request
from lastword.core.thoughts import Thoughts
from lastword.engine.generate.sequence import Sequence
from lastword.requests.checks import check_fingerprint, check_token_ids
from lastword.requests.model import Generator
from lastword.system.stopping import may_stop
from lastword.v1 import inference_pb2 as pb

_IDS, _BYTES = "resume.token_ids", "resume.text_byte_count"


@dataclass(frozen=True)
class AnswerSoFar:
    text: str = ""
    received: int = 0
    """How many characters of `text` the caller has."""
    shifted_count: int = 0
    held_text: str = ""
    ending: Ending | None = None
    """Set if what the caller has ends the answer."""


def resume(proto: pb.GenerateRequest, request: Request, model: Generator) -> tuple[Request, AnswerSoFar]:
    if not proto.HasField("resume"):
        return request, AnswerSoFar()
    check_fingerprint("resume.fingerprint", proto.resume.fingerprint, model)
    if not (proto.sampling.HasField("seed") or request.sampling.is_greedy):
        raise invalid("sampling.seed", "must repeat started.seed, to resume")
    check_count(_IDS, proto.resume.token_ids, request.max_tokens)
    check_token_ids(_IDS, proto.resume.token_ids, model.vocabulary)
    check_range("resume.prompt_logprob_count", proto.resume.prompt_logprob_count, 0, request.score_count)
    scored = request.score_count if proto.resume.token_ids else proto.resume.prompt_logprob_count
    request = dataclasses.replace(request, resumed=tuple(proto.resume.token_ids), resumed_score_count=scored)

    sequence = Sequence(request, model.context_length, model.tokenizer.token_bytes)
    so_far = _replay(sequence)
    tokens = map(request.spelling(model.tokenizer.token_bytes), request.resumed)
    thoughts = functools.reduce(Thoughts.after, tokens, request.thoughts)
    request = dataclasses.replace(request, constraint=sequence.constraint, thoughts=thoughts)
    received, certain = proto.resume.text_byte_count, len(so_far.text.encode())
    whole = so_far.text + so_far.held_text
    if not 0 <= received <= len(whole.encode()):
        raise invalid(_BYTES, f"is {received:,}, but those ids have sent {certain:,} bytes of text")
    if received > certain:
        # Held text goes out only when an answer is over.
        if not (so_far.ending or request.eos_ids or request.stop_token_ids or request.time_limit):
            raise invalid(_BYTES, "counts text that is held until the end, but nothing could have ended here")
        request = dataclasses.replace(request, had_ended=True)
        so_far = dataclasses.replace(so_far, text=whole, held_text="")
    try:
        return request, dataclasses.replace(so_far, received=len(whole.encode()[:received].decode()))
    except UnicodeDecodeError:
        raise invalid(_BYTES, "ends inside a character: count bytes of UTF-8") from None


def _replay(sequence: Sequence) -> AnswerSoFar:
    texts, held = [], ""
    ending = None if sequence.request.max_tokens or sequence.unscored else Ending(StopReason.MAX_TOKENS)
    for index, token_id in enumerate(sequence.request.resumed):
        may_stop()
        if ending or token_id in sequence.stops:
            raise invalid(
                _IDS, f"go on past the answer's end, at index {index}: repeat the request unchanged"
            )
        try:
            token, ending = sequence.accept(token_id)
        except ConstraintError as error:
            complaint = f"break the request's grammar at index {index}, where {error}"
            raise invalid(_IDS, f"{complaint}: repeat the request unchanged") from None
        texts.append(token.text)
        held = token.held_text
    return AnswerSoFar("".join(texts), held_text=held, ending=ending, shifted_count=sequence.shifted_count)
