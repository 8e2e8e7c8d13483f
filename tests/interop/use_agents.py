"""Runs a streamed tool loop with each Python client, and prints what it saw as JSON.

Argument: the gateway's URL.
"""

import asyncio
import json
import sys

import agents
import anthropic
import litellm
import openai
import pydantic_ai
from pydantic import TypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

[URL] = sys.argv[1:]
SERVER = {"base_url": f"{URL}/v1", "api_key": "none"}
MODEL, ERRAND = "agent", "Find a ship and send it word."
ran, pieces = [], []
litellm.suppress_debug_info = True  # which goes to standard output


def find_ship(port: str, cargo: set[str]) -> str:
    """Names a ship that is in a port and takes the cargo."""
    ran.append(["find_ship", {"port": port, "cargo": sorted(cargo)}])
    return "The Sjöhäst"


def send_word(ship: str, text: str) -> str:
    """Sends a message to a ship."""
    ran.append(["send_word", {"ship": ship, "text": text}])
    return "Delivered"


TOOLS = {tool.__name__: tool for tool in (find_ship, send_word)}
FUNCTIONS = [
    {"name": name, "description": tool.__doc__, "parameters": TypeAdapter(tool).json_schema()}
    for name, tool in TOOLS.items()
]
CHAT_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]


def result_of(call):
    return TOOLS[call.name](**json.loads(call.arguments))


def chat_loop(reply_to):
    messages = [{"role": "user", "content": ERRAND}]
    while (message := reply_to(messages)).tool_calls:
        messages.append(message)
        for call in message.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result_of(call.function)})
    return message.content


async def openai_chat():
    completions = openai.OpenAI(**SERVER).chat.completions

    def reply_to(messages):
        with completions.stream(model=MODEL, messages=messages, tools=CHAT_TOOLS) as stream:
            kind = "tool_calls.function.arguments.delta"
            pieces.extend(event.arguments_delta for event in stream if event.type == kind)
            return stream.get_final_completion().choices[0].message

    return chat_loop(reply_to)


async def openai_responses():
    responses, items = openai.OpenAI(**SERVER).responses, [{"role": "user", "content": ERRAND}]
    tools = [{"type": "function", **function} for function in FUNCTIONS]
    while True:
        with responses.stream(model=MODEL, input=items, tools=tools) as stream:
            kind = "response.function_call_arguments.delta"
            pieces.extend(event.delta for event in stream if event.type == kind)
            response = stream.get_final_response()
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        items += response.output
        items += [
            {"type": "function_call_output", "call_id": call.call_id, "output": result_of(call)}
            for call in calls
        ]


async def anthropic_runner():
    runner = anthropic.Anthropic(base_url=URL, api_key="none").beta.messages.tool_runner(
        model=MODEL,
        max_tokens=1024,
        messages=[{"role": "user", "content": ERRAND}],
        tools=[anthropic.beta_tool(tool) for tool in TOOLS.values()],
        stream=True,
    )
    for stream in runner:
        pieces.extend(event.partial_json for event in stream if event.type == "input_json")
    return runner.until_done().content[-1].text


async def openai_agents(model_class):
    @agents.function_tool(name_override="find_ship")
    def find_ship_strictly(port: str, cargo: list[str]) -> str:
        """Its tools are strict, and no strict schema can hold a set."""
        return find_ship(port, cargo)

    model = model_class(MODEL, openai.AsyncOpenAI(**SERVER))
    agent = agents.Agent("Clerk", model=model, tools=[find_ship_strictly, agents.function_tool(send_word)])
    result = agents.Runner.run_streamed(agent, ERRAND)
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.function_call_arguments.delta":
            pieces.append(event.data.delta)
    return result.final_output


async def pydantic_agent(model_class):
    async def watch(context, events):
        async for event in events:
            match event:
                case pydantic_ai.PartStartEvent(part=pydantic_ai.ToolCallPart(args=piece)):
                    pieces.append(piece)
                case pydantic_ai.PartDeltaEvent(delta=pydantic_ai.ToolCallPartDelta(args_delta=piece)):
                    pieces.append(piece)

    agent = pydantic_ai.Agent(model_class(MODEL, provider=OpenAIProvider(**SERVER)), tools=[*TOOLS.values()])
    return (await agent.run(ERRAND, event_stream_handler=watch)).output


def through_litellm(provider, model):
    base = f"{URL}/v1" if provider == "openai" else URL
    return {"model": f"{provider}/{model}", "api_base": base, "api_key": "none"}


async def litellm_loop(provider):
    def reply_to(messages):
        request = {"messages": messages, "tools": CHAT_TOOLS, **through_litellm(provider, MODEL)}
        chunks = list(litellm.completion(stream=True, **request))
        calls = (call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ())
        pieces.extend(call.function.arguments for call in calls)
        return litellm.stream_chunk_builder(chunks).choices[0].message

    return chat_loop(reply_to)


async def litellm_fallback(provider):
    """Only a refusal that it knows for an overflow leads to `roomy`."""
    models = [
        {"model_name": name, "litellm_params": through_litellm(provider, name)} for name in ("small", "roomy")
    ]
    router = litellm.Router(models, context_window_fallbacks=[{"small": ["roomy"]}])
    reply = await router.acompletion("small", [{"role": "user", "content": "word " * 100}])
    return reply.choices[0].message.content


USES = {
    "openai, chat": openai_chat,
    "openai, responses": openai_responses,
    "anthropic": anthropic_runner,
    "openai-agents, chat": lambda: openai_agents(agents.OpenAIChatCompletionsModel),
    "openai-agents, responses": lambda: openai_agents(agents.OpenAIResponsesModel),
    "pydantic-ai, chat": lambda: pydantic_agent(OpenAIChatModel),
    "pydantic-ai, responses": lambda: pydantic_agent(OpenAIResponsesModel),
    "litellm, openai": lambda: litellm_loop("openai"),
    "litellm, anthropic": lambda: litellm_loop("anthropic"),
    "litellm's fallback, openai": lambda: litellm_fallback("openai"),
    "litellm's fallback, anthropic": lambda: litellm_fallback("anthropic"),
}


async def seen_by(use):
    """One client's failure is not to hide what the others see."""
    ran.clear()
    pieces.clear()
    try:
        answer = await use()
    except Exception as error:
        answer = repr(error)
    return {"answer": answer, "ran": [*ran], "pieces": [piece for piece in pieces if piece]}


async def main():
    print(json.dumps({name: await seen_by(use) for name, use in USES.items()}))


asyncio.run(main())
