"""How long a request with many real tools takes to read, at an agent's first turn and later."""

import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import tokenizers
from huggingface_hub import hf_hub_download

from lastword.bench.figures import table
from lastword.core.requests import Sampling
from lastword.requests.constraints import constrain
from lastword.requests.model import Capacity, Generator
from lastword.requests.prompts import read_prompt
from lastword.requests.tools import read_tools
from lastword.text.chat_template import ChatTemplate
from lastword.text.tokenizer import Tokenizer
from lastword.v1 import inference_pb2 as pb

SERVERS = {
    "notion-mcp-server": "@notionhq/notion-mcp-server@2.5.2",
    "firecrawl-mcp": "firecrawl-mcp@3.26.0",
    "mcp-server-github": "@modelcontextprotocol/server-github@2025.4.8",
    "playwright-mcp": "@playwright/mcp@0.0.83",
}
_MODEL = "HuggingFaceTB/SmolLM3-3B"
_TURNS = 10
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
_LISTING: list[dict[str, Any]] = [
    {"id": 1, "method": "initialize", "params": _HELLO},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/list"},
]


def listed_tools(program: Path) -> list[pb.Tool]:
    """The server runs with no network, since it is only asked for its list."""
    command = ["unshare", "--map-root-user", "--net", str(program)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        for message in _LISTING:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            reply = server.stdout.readline() if "id" in message else ""
        server.terminate()
    return [
        pb.Tool(
            name=tool["name"], description=tool["description"], parameters=json.dumps(tool["inputSchema"])
        )
        for tool in json.loads(reply)["result"]["tools"]
    ]


def repeated(real: list[pb.Tool], count: int) -> list[pb.Tool]:
    tools = real[:count]
    for index in range(len(real), count):
        tool = real[index % len(real)]
        tools.append(
            pb.Tool(name=f"{tool.name}_{index}", description=tool.description, parameters=tool.parameters)
        )
    return tools


def tokenizer_for(template: str) -> Tokenizer:
    """SmolLM3's, with the control tokens that the template writes."""
    library = tokenizers.Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    library.add_special_tokens(re.findall(r"<\|[\w\"]+\|?>|<\w+\|>", template))
    with tempfile.TemporaryDirectory() as folder:
        library.save(path := f"{folder}/tokenizer.json")
        return Tokenizer(Path(path))


def model_with(template: Path) -> Generator:
    """All of a model but its weights."""
    tokenizer = tokenizer_for(template.read_text())
    return Generator(
        name=template.stem,
        version=1,
        fingerprint="",
        capacity=Capacity(),
        tokenizer=tokenizer,
        vocabulary=tokenizer.size,
        context_length=1 << 18,
        provider="",
        weight_bytes=0,
        chat_template=ChatTemplate(template.read_text(), {"bos_token": "", "eos_token": ""}, tokenizer),
        eos_ids=frozenset(),
        default_sampling=Sampling(),
        default_max_tokens=1,
        cache_bytes_per_token=0,
        cache_token_capacity=0,
    )


def turn(request: pb.GenerateRequest, model: Generator) -> list[float]:
    """The seconds that it takes to parse the tools, to render and tokenize, and to find the grammars."""
    seconds: list[float] = []

    def timed(step: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        result = step()
        seconds.append(time.perf_counter() - began)
        return result

    tools = timed(lambda: read_tools(request.tools, model))
    prompt = timed(lambda: read_prompt(request, tools, 1, model))
    timed(lambda: constrain(request, tools, prompt.token_ids, model))
    return seconds


def loop(tools: list[pb.Tool], model: Generator) -> list[list[float]]:
    request, turns = pb.GenerateRequest(tools=tools), []
    request.messages.add(
        role="user", content="Find the open issues about caching, and list them on a new page."
    )
    for index in range(1 + _TURNS):
        turns.append(turn(request, model))
        call = pb.ToolCall(id=f"call_{index}", name=tools[index].name, arguments='{"query": "caching"}')
        request.messages.add(role="assistant", reasoning="I need to search first.", tool_calls=[call])
        request.messages.add(role="tool", tool_call_id=call.id, content='{"results": [], "has_more": false}')
    return turns


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("templates", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--tools", "count", default=100, show_default=True, help="Past the real ones, copies are made.")
def main(folder: Path, templates: tuple[Path, ...], count: int) -> None:
    if not (programs := folder / "node_modules/.bin").exists():
        subprocess.run(
            ["npm", "install", "--ignore-scripts", "--prefix", folder, *SERVERS.values()], check=True
        )
    tools = repeated([tool for name in SERVERS for tool in listed_tools(programs / name)], count)
    rows = []
    for template in templates or [Path(hf_hub_download(_MODEL, "chat_template.jinja"))]:
        model = model_with(template)
        model.constraints.constraint([])  # which shows llguidance the vocabulary
        first, *later = loop(tools, model)
        medians = [*map(statistics.median, [*zip(*later, strict=True), [*map(sum, later)]])]
        rows.append([model.name, f"{sum(first):.1f}", *(f"{1000 * each:.1f}" for each in medians)])
    click.echo(table(["Template", "First turn, s", "Later: parsing, ms", "Prompt", "Grammars", "All"], rows))


if __name__ == "__main__":
    main()
