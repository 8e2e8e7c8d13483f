"""The server's side of the playground. tests/interop/test_playground.py uses the page in a browser."""

import html
import itertools
import re

import pytest
from markdown_it import MarkdownIt

from lastword.http.playground import markdown
from lastword.system.stopping import Stopped, Watch
from tests.support.smollm import ROOT

ROUTE = "/playground/markdown"


def nodes_of(tree):
    for node in tree:
        yield node
        if isinstance(node, dict):
            yield from nodes_of(node["children"])


def text_of(tree):
    return "".join(node for node in nodes_of(tree) if isinstance(node, str))


def test_every_file_that_the_page_names_is_served_under_its_policy_and_no_source_is(gateway):
    page = gateway.fetch("/")
    wanted, served = set(re.findall(r'"playground/([\w.]+)"', page.data.decode())), set()
    while wanted:
        reply = gateway.fetch(f"/playground/{(name := wanted.pop())}")
        assert reply.status == 200, name
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
        served.add(name)
        wanted |= set(re.findall(r'from "\./([\w.]+)"', reply.data.decode())) - served
    assert {"main.js", "api.js", "page.css"} < served
    assert gateway.fetch("/playground/markdown.py").status == 404


@pytest.mark.parametrize("page", ["README.md", "docs/http.md", "docs/tools.md"])
def test_the_tree_has_all_the_text_that_the_parser_would_write_as_html(gateway, page):
    text = (ROOT / page).read_text()
    written = MarkdownIt("js-default").render(text)
    blocks = gateway.ok(ROUTE, {"text": text})["blocks"]
    expected = html.unescape(re.sub("<[^>]*>", "", written))
    assert "".join(text_of(blocks).split()) == "".join(expected.split())


def test_a_block_is_the_same_when_the_text_is_parsed_from_its_line():
    lines = (ROOT / "docs/playground.md").read_text().splitlines(keepends=True)
    blocks = markdown.blocks("".join(lines))
    for block, following in itertools.pairwise(blocks):
        assert markdown.blocks("".join(lines[block["line"] : following["line"]])) == [block | {"line": 0}]


@pytest.mark.parametrize(
    ("text", "shown", "links"),
    [
        ("<b onclick=f()>a</b>", "<b onclick=f()>a</b>", []),
        (
            "[a](HTTPS://example.com) <me@example.com>",
            "a me@example.com",
            ["HTTPS://example.com", "mailto:me@example.com"],
        ),
        ("[a](/api/ps) [b](//example.com) [c](ssh://example.com)", "a b c", []),
        ("[a](javascript:f())", "[a](javascript:f())", []),
        ("![a](https://example.com/a.png)", "[image: a]", ["https://example.com/a.png"]),
        ("![](data:image/png;base64,AAAA)", "[image]", []),
        ("[1]: https://example.com", "[1]: https://example.com", []),
    ],
)
def test_html_is_text_and_only_web_and_mail_addresses_are_links(text, shown, links):
    blocks = markdown.blocks(text)
    elements = [node for node in nodes_of(blocks) if isinstance(node, dict)]
    assert text_of(blocks) == shown
    assert [node["href"] for node in elements if "href" in node] == links
    assert {node["tag"] for node in elements} <= {"p", "a", "span"}


def test_deep_nesting_keeps_its_text(gateway):
    assert text_of(gateway.ok(ROUTE, {"text": "*" * 3000 + "deep" + "*" * 3000})["blocks"]) == "deep"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (7, "text must be"),
        ("é" * (markdown.TEXT_BYTES // 2 + 1), "text may have at most"),
        ("|a" * 200 + "\n" + "|-" * 200 + "\n" + "a\n" * 200, "text has too many parts"),
        (">" * 200 + " deep", "text has too many parts"),
        ("[" * 100_000, "text has too many parts"),
    ],
    ids=["number", "long", "empty cells", "quotes", "brackets"],
)
def test_what_would_cost_too_much_is_refused(gateway, text, complaint):
    reply = gateway.fetch(ROUTE, {"text": text})
    assert (reply.status, reply.complaint[: len(complaint)]) == (400, complaint)


@pytest.mark.parametrize("text", ["&" * 100_000, "- a\n" * 5000], ids=["marks", "lines"])
def test_parsing_can_be_stopped(text):
    with pytest.raises(Stopped):
        Watch(cpu_seconds=0.005).run(lambda: markdown.blocks(text))
