"""References to items, with nothing stored.

Unless told that `store` is false, Vercel's AI SDK sends an earlier answer back as nothing but its items' ids.
A stream gives an item's id before its text, so no id can hold its own item. Instead a reply to that client
ends with an empty reasoning item, the carrier, whose id holds all the others.
"""

from collections.abc import Iterator, Sequence

from lastword.http import body, unsupported
from lastword.http.body import Json
from lastword.http.fields import Value
from lastword.http.sealed import seal, unseal

_PREFIX = "rs_"


def sends_references(user_agent: str) -> bool:
    return "ai-sdk/" in user_agent


def carrier_of(items: Sequence[Json]) -> Json | None:
    """A function's call is always sent back whole, and a thought's text is in its item once more."""
    carried = {
        item["id"]: {name: value for name, value in item.items() if name not in ("id", "encrypted_content")}
        for item in items
        if item["type"] != "function_call"
    }
    if not carried:
        return None
    empty = {"type": "reasoning", "summary": [], "encrypted_content": seal("")}
    return {"id": _PREFIX + seal(body.encode(carried).decode()), **empty}


def resolved(items: Sequence[Value]) -> Iterator[Value]:
    """The items, with each reference replaced by what it stands for."""
    carried: Json = {}
    others = []
    for item in items:
        if text := unseal(_referred_to(item).removeprefix(_PREFIX)):
            carried |= body.parse(text.encode())
        else:
            others.append(item)
    for item in others:
        if not (item_id := _referred_to(item)):
            yield item
        elif item_id in carried:
            yield item.standing_for(carried.pop(item_id))  # once, or a small request could spell a huge one
        else:
            item.refuse(f"cannot be an item_reference: {unsupported.STATELESS}")


def _referred_to(item: Value) -> str:
    match item.raw:
        case {"type": "item_reference", "id": str(item_id)}:
            return item_id
    return ""
