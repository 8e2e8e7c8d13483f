"""Unmodified agents run tool loops against a real server, in which a scripted model chooses the calls."""

import json
import os
import re
import select
import socket
import subprocess

import pytest

from tests.interop.tools import WEB, agents_python, npm_tool, run, web_scripts
from tests.support.docs import tokens
from tests.support.gateway import Gateway, call_of, write_model
from tests.support.smollm import ROOT

WORD = 'Sail on Monday, with "all" hands.\n' * 4 + "Trevlig resa ⛵"
CALLS = [
    ["find_ship", {"port": "Malmö", "cargo": ["salt", "tea"]}],
    ["send_word", {"ship": "The Sjöhäst", "text": WORD}],
]
COMMANDS = [
    ["exec_command", {"cmd": cmd, "yield_time_ms": 30_000}] for cmd in ("cat port.txt", "expr 40 + 2")
]
LOOPS = [
    *(
        f"{client}, {api}"
        for client in ("openai", "openai-agents", "pydantic-ai", "ai-sdk")
        for api in ("chat", "responses")
    ),
    *("anthropic", "litellm, openai", "litellm, anthropic"),
]
SEND_NO_THOUGHTS = ("openai-agents, chat", "ai-sdk, chat")
NO_CALLS_HOME = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
}

# After the conversation comes the script: the next call, or at last the thoughts and results in the prompt.
PLAYWRIGHT = """{{ tools | tojson }}\
{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }}{{ m.content }}\
{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}{% endfor %}{% endfor %}\
{% if add_generation_prompt %}<repo_name>\
{% set done = messages | selectattr("role", "eq", "tool") | list | length %}\
{% if done < calls | length %}<think>Plan {{ done + 1 }}.</think>\n\n{{ calls[done] }}\
{% else %}{% for m in messages %}{{ m.reasoning_content }}{{ "[" ~ m.content ~ "]" if m.role == "tool" }}\
{% endfor %}{% endif %}<|im_end|><reponame>{% endif %}"""


def write_agent(folder, calls, **behaviour):
    written = [call_of(name, **arguments) for name, arguments in calls]
    template = f"{{% set calls = {json.dumps(written, ensure_ascii=False)} %}}{PLAYWRIGHT}"
    write_model(folder, template=template, **behaviour)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    root = tmp_path_factory.mktemp("agents")
    write_agent(root / "agent", CALLS, step_seconds=0.005)  # tokens that wait are sent as one piece
    write_agent(root / "coder", COMMANDS)
    write_agent(root / "smollm3", [["weather", {"city": "Paris"}]])
    write_model(root / "small", parameters={"context_length": 40})
    write_model(
        root / "roomy", template="{{ messages[0].content }}<repo_name>It fits here.<|im_end|><reponame>"
    )
    with Gateway(root) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """Has none of the user's keys, and for all other hosts a proxy that must hear nothing."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
        yield {
            "PATH": os.environ["PATH"],
            "HOME": tmp_path_factory.mktemp("home"),
            **proxies,
            **NO_CALLS_HOME,
        }
        assert not select.select([proxy], [], [], 0)[0], proxy.accept()[0].recv(200)


@pytest.fixture(scope="module")
def seen(gateway, env):
    programs = [
        (agents_python(), ROOT / "tests/interop/use_agents.py"),
        ("node", web_scripts() / "ai-sdk-agent.js"),
    ]
    by_python, by_node = (json.loads(run(*program, gateway.url, env=env)) for program in programs)
    return by_python | by_node


@pytest.mark.parametrize("client", LOOPS)
def test_both_tools_run_and_their_results_and_the_thoughts_reach_the_prompt(seen, client):
    first, second = ("", "") if client in SEND_NO_THOUGHTS else ("Plan 1.", "Plan 2.")
    assert seen[client]["answer"] == f"{first}[The Sjöhäst]{second}[Delivered]"
    assert seen[client]["ran"] == CALLS


@pytest.mark.parametrize("client", LOOPS)
def test_arguments_come_in_pieces(seen, client):
    pieces = seen[client]["pieces"]
    assert "".join(pieces) == "".join(json.dumps(arguments, ensure_ascii=False) for _, arguments in CALLS)
    assert not any(json.dumps(WORD, ensure_ascii=False) in piece for piece in pieces)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_litellm_falls_back_when_the_prompt_is_too_long(seen, provider):
    assert seen[f"litellm's fallback, {provider}"]["answer"] == "It fits here."


def in_the_manual(language, gateway):
    blocks = (token.content for token in tokens("docs/agents.md") if token.info == language)
    return [block.replace("http://localhost:8080", gateway.url) for block in blocks]


def test_the_manuals_agents_run(gateway, env):
    """Its Python blocks share the tool that the first defines."""
    [typescript], pythons = in_the_manual("js", gateway), in_the_manual("python", gateway)
    web_scripts()
    printed = run(agents_python(), "-c", "\n".join(pythons), env=env)
    printed += run("node", "--input-type=module", "--eval", typescript, env=env, cwd=WEB)
    assert printed.splitlines() == ["Plan 1.[17 °C in Paris]"] * 6


def test_codex_runs_two_commands_when_set_up_as_the_manual_says(gateway, env, tmp_path):
    [config] = in_the_manual("toml", gateway)
    (env["HOME"] / ".codex").mkdir()
    (env["HOME"] / ".codex/config.toml").write_text(config)
    (tmp_path / "port.txt").write_text("Malmö\n")
    codex = npm_tool("@openai/codex@0.177.4", "codex")
    flags = ("--strict-config", "--skip-git-repo-check", "--json", "--model", "coder")
    printed = run(codex, "exec", *flags, "Look around.", env=env, cwd=tmp_path, stdin=subprocess.DEVNULL)
    events = map(json.loads, printed.splitlines())
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    outputs = [item["aggregated_output"] for item in items if item["type"] == "command_execution"]
    assert outputs == ["Malmö\n", "42\n"]
    assert re.fullmatch(r"(?s)Plan 1\.\[.*Malmö\n]Plan 2\.\[.*42\n]", items[-1]["text"])
