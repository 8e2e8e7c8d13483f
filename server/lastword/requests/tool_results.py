"""Pairs tools' results with their calls.

Callers say which call a result answers by its id, but most templates show no ids, and a model pairs by
position. So the results are put in the order of their calls.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lastword.v1 import inference_pb2 as pb

_Place = tuple[int, int]
"""A call's message, and its index there."""


@dataclass
class Pairing:
    order: list[int]
    """For each position, the index of the message to show there. Only results change places."""
    calls: dict[int, pb.ToolCall] = field(default_factory=dict)
    """The call that each result answers, by the result's index."""
    answered_at: dict[_Place, int] = field(default_factory=dict)
    """The position of each call's result, if it has one."""
    misleading: set[int] = field(default_factory=set)
    """The results that answer no call, and would pass for that of one which still waits."""


def pair_results(messages: Sequence[pb.Message]) -> Pairing:
    pairing = Pairing(list(range(len(messages))))
    overdue: dict[str, _Place] = {}  # calls of earlier rounds that still wait, by id
    for indices in _rounds(messages):
        calls = {
            (index, number): call
            for index in indices
            for number, call in enumerate(messages[index].tool_calls)
        }
        results = {index: messages[index] for index in indices if messages[index].role == "tool"}
        places = _match(calls, results)
        unanswered = calls.keys() - set(places.values())
        for index, result in results.items():
            if index not in places and result.tool_call_id in overdue:
                places[index] = overdue.pop(result.tool_call_id)
        strays = [index for index in results if index not in places]
        pairing.misleading.update(strays if unanswered else ())
        overdue |= {calls[place].id: place for place in sorted(unanswered) if calls[place].id}

        for position, index in zip(results, [*sorted(places, key=places.__getitem__), *strays], strict=True):
            pairing.order[position] = index
            if place := places.get(index):
                pairing.calls[index] = messages[place[0]].tool_calls[place[1]]
                pairing.answered_at[place] = position
    return pairing


def _rounds(messages: Sequence[pb.Message]) -> Iterator[range]:
    """A round is what the assistant says without a break, and all that follows until it speaks again."""
    speaks = [False, *(message.role == "assistant" for message in messages)]
    starts = [index for index, pair in enumerate(itertools.pairwise(speaks)) if pair == (False, True)]
    return itertools.starmap(range, itertools.pairwise([*starts, len(messages)]))


def _match(calls: dict[_Place, pb.ToolCall], results: dict[int, pb.Message]) -> dict[int, _Place]:
    """By id and name, by id, by name and at last by position. Calls that look alike are taken in turn."""
    has_ids = any(call.id for call in calls.values())
    waiting, places = dict(calls), dict[int, _Place]()
    for by_id, by_name in itertools.product((True, False), repeat=2):
        alike = defaultdict[tuple[str, str], deque[_Place]](deque)
        for place, call in waiting.items():
            alike[(call.id or call.name) if by_id else "", call.name if by_name else ""].append(place)
        for index, result in results.items():
            # Ollama's clients drop the ids of calls, and then a result's own says nothing.
            call_id = result.tool_call_id if by_id or has_ids else ""
            name = result.name if by_name or not by_id else ""
            if index not in places and (queue := alike[call_id, name]):
                places[index] = queue.popleft()
                del waiting[places[index]]
    return places
