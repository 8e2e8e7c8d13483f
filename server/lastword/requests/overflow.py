"""Makes a prompt fit, with room for its answer."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lastword.core.errors import Reason, Refusal
from lastword.requests.conversation import Conversation
from lastword.requests.pictures import Placed


@dataclass(frozen=True)
class Prompt:
    """With the fields of a Request that say what it lost, and may yet lose."""

    token_ids: tuple[int, ...]
    pictures: Sequence[Placed] = ()
    truncated_count: int = 0
    dropped_message_count: int = 0
    shift_after: int | None = None
    stable_tokens: int | None = None


def longest_prompt(context_length: int, max_tokens: int, kept: int = 0) -> int:
    """The answer gets `max_tokens`, but no more than half of the context that is not `kept`."""
    return context_length - min(max_tokens, (context_length - kept) // 2)


def truncate(token_ids: Sequence[int], kept: int, longest: int, pictures: Sequence[Placed] = ()) -> Prompt:
    """A picture that the cut would enter goes whole."""
    if len(token_ids) <= longest:
        return Prompt(tuple(token_ids), pictures)
    start = next((each.span.start for each in pictures if kept in each.span), kept)
    end = start + len(token_ids) - longest
    end = next((each.span.stop for each in pictures if end - 1 in each.span), end)
    before = [each for each in pictures if each.span.stop <= start]
    after = [each.moved(start - end) for each in pictures if each.span.start >= end]
    return Prompt((*token_ids[:start], *token_ids[end:]), before + after, truncated_count=end - start)


def with_shifts(prompt: Prompt, kept: int, context_length: int) -> Prompt:
    """A shift moves no picture, so it keeps all up to the last one, if that leaves it anything to drop."""
    kept = max(kept, prompt.pictures[-1].span.stop) if prompt.pictures else kept
    return replace(prompt, shift_after=kept) if kept <= context_length - 2 else prompt


def drop_messages(conversation: Conversation, longest: int) -> Prompt:
    """Drops as few turns as will do, or else all that may go. Rendering is slow, so it bisects."""
    roles = conversation.roles
    starts = _turn_starts(roles)

    def indices_from(start: int) -> list[int]:
        return [index for index, role in enumerate(roles) if index >= start or role == "system"]

    @functools.cache
    def encode_from(start: int) -> tuple[list[int], list[Placed]]:
        return conversation.encode_with_pictures(indices_from(start))

    def fits(start: int) -> bool:
        try:
            return len(encode_from(start)[0]) <= longest
        except Refusal as refusal:
            if refusal.reason is Reason.PROMPT_TOO_LONG:
                return False
            raise

    start = 0 if fits(0) else starts[bisect.bisect_left(starts, True, hi=len(starts) - 1, key=fits)]
    token_ids, pictures = encode_from(start)
    return Prompt(tuple(token_ids), pictures, dropped_message_count=len(roles) - len(indices_from(start)))


def _turn_starts(roles: Sequence[str]) -> list[int]:
    """A turn starts with a user's message, unless that stands between a call and one of its results."""
    starts, result_follows = [], False
    for index in range(len(roles) - 1, 0, -1):
        if roles[index] in ("tool", "assistant"):
            result_follows = roles[index] == "tool"
        elif roles[index] == "user" and not result_follows:
            starts.append(index)
    return [0, *reversed(starts)]
