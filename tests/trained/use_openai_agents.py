"""Runs an agent of openai-agents, streamed, and prints its turns and its answer as JSON.

Arguments: the gateway's URL, the effort, a question, and perhaps the command of an MCP server with the tools.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import agents
import openai
from agents.mcp import MCPServerStdio


@agents.function_tool
def get_weather(city: str) -> str:
    """Gives the current temperature in a city."""
    return json.dumps({"celsius": {"Paris": 17}[city]})


async def main(url, effort, question, *command):
    agents.set_tracing_disabled(True)
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=None)
    agent = agents.Agent(
        "Assistant",
        # The template's own are 200 tokens long, but without them it does not think before a call.
        instructions="Be brief." if effort == "none" else None,
        model=agents.OpenAIResponsesModel("model", client),
        model_settings=agents.ModelSettings(temperature=0, max_tokens=512, reasoning={"effort": effort}),
        tools=[] if command else [get_weather],
    )
    async with AsyncExitStack() as stack:
        if command:
            process = {"command": command[0], "args": [*command[1:]]}
            server = MCPServerStdio(process, client_session_timeout_seconds=120)
            agent.mcp_servers = [await stack.enter_async_context(server)]
        result = agents.Runner.run_streamed(agent, question, max_turns=3)
        async for _ in result.stream_events():
            pass
    turns = [
        {
            "prompt": turn.usage.input_tokens,
            "cached": turn.usage.input_tokens_details.cached_tokens,
            "written": turn.usage.output_tokens,
            "thought": turn.usage.output_tokens_details.reasoning_tokens,
            "calls": [[each.name, each.arguments] for each in turn.output if each.type == "function_call"],
        }
        for turn in result.raw_responses
    ]
    print(json.dumps({"turns": turns, "answer": result.final_output}))


asyncio.run(main(*sys.argv[1:]))
