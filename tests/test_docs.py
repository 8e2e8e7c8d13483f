"""The manual points only at things that exist, and none of its examples goes unrun by accident."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.docs import PAGES, code_blocks, tokens
from tests.support.smollm import ROOT

# The blocks that tests/interop/test_examples.py does not run, by how each begins.
NOT_RUN = {
    # They install things, or are excerpts of the clients' example programs, which test_clients.py runs.
    "README.md": ["uv tool install"],
    "docs/install.md": ["uv tool install"],
    "clients/go/README.md": ["go mod edit", "import (", "request.Tools", "var failure"],
    "clients/java/README.md": [
        *("cd clients/java", "<dependency>", "mvn -q compile"),
        *("var request =\n", "var request = GenerateRequest", "var tls"),
    ],
    "clients/python/README.md": ["pip install", "request.tools.add"],
    "clients/typescript/README.md": ["cd clients/typescript", "import { Client }", "const messages"],
    "docs/gpu-checks.md": ["make gpu"],  # it needs a GPU
    "docs/models.md": ["optimum-cli export", "pip install '.[optimum]'"],
    "docs/scoring.md": ["pip install 'lm-eval"],  # test_lm_eval.py runs the harness
    # tests/interop/test_agents.py runs all but the first, with a scripted model.
    "docs/agents.md": [
        *("lastword pull", "def weather", "from agents", "from pydantic_ai", "from anthropic"),
        *("import json", "from litellm", "import { createOpenAI", 'model = "smollm3"'),
    ],
    # They take many minutes.
    "docs/benchmarks.md": [
        f".venv/bin/python -m benchmarks.{name}"
        for name in (
            "peers",
            "report",
            "depth",
            "drafts",
            "images",
            "live_queries",
            "neighbours",
            "soak",
            "tools",
            "overheads",
        )
    ],
    "docs/performance.md": [
        "python benchmarks/peers/export_encoder.py",
        *(
            f".venv/bin/python -m benchmarks.{name}"
            for name in ("peers", "peers", "depth", "tools", "overheads", "embedding", "neighbours")
        ),
    ],
    # They need a GPU, a container engine or a cluster.
    "docs/cuda.md": ["pip install '.[cuda]'"],
    "docs/deployment.md": [
        *("docker compose", "for replica in", "docker build", "docker tag", "export LASTWORD_API_KEY"),
        *("kubectl create secret", "models:\n  pull:", "models:\n  volume:", "helm install adapter"),
    ],
    # No model that tests use can fill in the middle.
    "docs/long-prompts.md": ["lastword generate --suffix"],
    # They are not commands.
    "docs/architecture.md": [""],  # one diagram
    "docs/embeddings.md": ['parameters { key: "prompt.query"'],
    "docs/operations.md": ["INFO request"],
    "docs/repository.md": ["max_batch_size: 16"],
}
MANUAL = [page for page in PAGES if page != "CHANGELOG.md"]  # which describes releases that are gone

SOURCE_FOLDERS = ("benchmarks", "clients", "deploy", "docs", "protos", "server", "tests")
SOURCE_SUFFIXES = (".py", ".c", ".h", ".proto", ".toml", ".yaml", ".go", ".ts", ".java", ".md")


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = [found[index + 1] for index, token in enumerate(found) if token.type == "heading_open"]
    texts = ("".join(child.content for child in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def is_broken(link, page):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = (ROOT / page).parent / unquote(url.path) if url.path else ROOT / page
    return not target.exists() or bool(url.fragment and url.fragment not in anchors(target))


@pytest.fixture(scope="module")
def sources():
    found = [*ROOT.iterdir(), *(path for name in SOURCE_FOLDERS for path in (ROOT / name).rglob("*"))]
    found += [path.with_suffix("") for path in found if path.suffix == ".py"]
    return [PurePosixPath(path.relative_to(ROOT)) for path in found if "node_modules" not in path.parts]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_exists(page):
    links = [token.attrGet("href") or token.attrGet("src") for token in inline(page)]
    assert [link for link in links if link and is_broken(link, page)] == []


@pytest.mark.parametrize("page", MANUAL)
def test_every_source_path_exists(page, sources):
    """A page may leave out the first folders of a path, and a module's suffix. `~` begins the user's own."""
    packages = [path.name for path in (ROOT / "server/lastword").iterdir() if path.is_dir()]
    starts = tuple(f"{name}/" for name in (*SOURCE_FOLDERS, *packages))
    code = [
        token.content for token in (*inline(page), *tokens(page)) if token.type in ("code_inline", "fence")
    ]
    words = {word.removeprefix("./") for word in re.findall(r"[\w./*~-]+", " ".join(code)) if word[0] != "~"}
    paths = {
        word for word in words if word.startswith(starts) or PurePosixPath(word).suffix in SOURCE_SUFFIXES
    }
    patterns = {re.sub(r"\b[A-Z][A-Z_]{2,}\b(?!\.md)", "*", path) for path in paths}  # NAME stands for any
    assert {pattern for pattern in patterns if not any(source.match(pattern) for source in sources)} == set()


@pytest.mark.parametrize("page", sorted({*MANUAL, *NOT_RUN}))
def test_every_block_is_an_example_that_runs_or_is_listed_as_not_run(page):
    unused = list(NOT_RUN.get(page, ()))
    for block in code_blocks(page)[1]:
        excuse = next(filter(block.startswith, unused), None)
        assert excuse is not None, f"write this as tests/support/docs.py says, or add it to NOT_RUN:\n{block}"
        unused.remove(excuse)
    assert unused == []


def test_the_readme_leads_to_every_page():
    linked = {token.attrGet("href") for token in inline("README.md")}
    assert {page for page in PAGES if page.startswith("docs/")} - linked == set()
