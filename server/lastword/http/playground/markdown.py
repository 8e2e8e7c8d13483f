"""Parses an answer's Markdown for the page, which builds its elements from the tree and never reads HTML.

A node is a text, or an object with a `tag`, `children` and the attributes of that tag.
"""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from aiohttp import web

from lastword.core import limits
from lastword.core.errors import invalid
from lastword.http.body import Json
from lastword.http.exchange import Exchange
from lastword.system.stopping import may_stop

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

TEXT_BYTES = 128 << 10
_TOKENS = 50_000  # a table's empty cells are filled in, so a short text can make a great many
_DEPTH = 40  # under the parser's own limit, beyond which it drops text
_LINKS = ("http://", "https://", "mailto:")


async def parse(exchange: Exchange) -> web.Response:
    text = await exchange.read(lambda fields: fields.need("text").text())
    limits.check_bytes("text", len(text.encode()), TEXT_BYTES)
    preparation = exchange.services.tracker.preparation
    found = await preparation.run(exchange.key_digest, lambda: blocks(text), is_long=False)
    return await exchange.build_reply(lambda: {"blocks": found}, is_large=len(text) > TEXT_BYTES // 8)


def blocks(text: str) -> list[Json]:
    """Each has the `line` on which it begins, so that the page need only send the end of a growing text."""
    root: list[Json] = []
    _grow([root], _parser().parse(text))
    return root


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # only now, since most servers never show the page

    # Without references, no block depends on a distant one, and a list of sources stays in sight.
    parser = MarkdownIt("js-default", {"html": False}).disable("reference")
    within = ["paragraph", "blockquote", "list"]
    parser.block.ruler.before("table", "bound", _bound, {"alt": within})
    parser.inline.ruler.before("text", "bound", _bound)
    return parser


def _bound(state: Any, *_: object) -> bool:
    """A rule that matches nothing, and is tried at every line and every mark."""
    may_stop()
    if len(state.tokens) > _TOKENS or state.level > _DEPTH:
        raise invalid("text", "has too many parts to be shown as Markdown")
    return False


def _grow(stack: list[list[Any]], tokens: Iterable["Token"]) -> None:
    """`stack` holds the children of each node that is open."""
    for token in tokens:
        if token.nesting < 0:
            stack.pop()
        elif token.type == "inline":
            _grow(stack, token.children or ())
        elif token.type == "text":
            stack[-1].append(token.content)
        elif token.nesting > 0 and (token.hidden or len(stack) > _DEPTH or _is_bad_link(token)):
            stack.append(stack[-1])
        else:
            node = _node(token)
            stack[-1].append(node | ({"line": token.map[0]} if token.map and not token.level else {}))
            if token.nesting > 0:
                stack.append(node["children"])


def _node(token: "Token") -> Json:
    match token.type:
        case "fence" | "code_block":
            return {"tag": "pre", "children": [token.content], "language": "".join(token.info.split()[:1])}
        case "code_inline":
            return {"tag": "code", "children": [token.content]}
        case "image":  # which would tell a stranger's server what the model chose to put in its address
            link = {"tag": "span"} if _is_bad_link(token) else {"tag": "a", "href": token.attrs["src"]}
            return link | {"children": [f"[image: {token.content}]" if token.content else "[image]"]}
        case "th_open" | "td_open":
            alignment = str(token.attrs.get("style", "")).removeprefix("text-align:")
            return {"tag": token.tag, "children": [], "align": alignment}
    own: Json = {name: token.attrs[name] for name in ("href", "start") if name in token.attrs}
    return {"tag": token.tag, "children": [], **own}


def _is_bad_link(token: "Token") -> bool:
    address = token.attrs.get("href", token.attrs.get("src"))
    return address is not None and not str(address).lower().startswith(_LINKS)
