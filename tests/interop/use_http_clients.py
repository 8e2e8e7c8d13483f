"""Calls the gateway with unmodified clients, in their own environment, and prints what they saw as JSON."""

import json
import sys

import anthropic
import langchain_openai
import ollama
import openai
from langchain_core.messages import HumanMessage, ToolMessage
from pydantic import BaseModel, Field

URL, KEY = sys.argv[1:]
MODEL, EMBEDDER, TEXTS = "smollm", "minilm", ["A cat sits.", "Rain falls."]
QUESTION, ERRAND = "What is the capital of France?", "What is the weather in Paris? Use the tool."
RESULT = "It is 17 degrees in Paris."
# Orders for the scripted model, as tests/support/gateway.py marks them.
FAILING = "«Hello✗»"
CALLING = '«<tool_call>\n{"name": "Weather", "arguments": {"city": "Paris"}}\n</tool_call>■»'
THINKING = CALLING.replace("«", "«<think>Hmm</think>\n\nWait\n")


class Weather(BaseModel, extra="forbid"):
    """Gives the weather in a city."""

    city: str = Field(max_length=20)


def user(text):
    return {"role": "user", "content": text}


def error_of(attempt):
    try:
        attempt()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def openai_client(is_strict=True):
    """A strict one holds every reply to its own types, which do not allow for its default of base64."""
    return openai.OpenAI(
        base_url=f"{URL}/v1", api_key=KEY, max_retries=0, _strict_response_validation=is_strict
    )


def chat_completions():
    client, settings = openai_client(), {"model": MODEL, "temperature": 0, "max_completion_tokens": 48}
    chat, tools = client.chat.completions, [openai.pydantic_function_tool(Weather)]
    with chat.stream(messages=[user(QUESTION)], logprobs=True, **settings) as stream:
        streamed = stream.get_final_completion().choices[0].message.content
    errand = {"tools": tools, "parallel_tool_calls": False, **settings}
    with chat.stream(messages=[user(ERRAND)], tool_choice="required", **errand) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    turns = [user(ERRAND), message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    packed = openai_client(is_strict=False).embeddings.create(model=EMBEDDER, input=TEXTS)
    parsed = chat.parse(messages=[user(QUESTION)], response_format=Weather, **settings)
    assert [model.id for model in client.models.list()] == [EMBEDDER, "scripted", MODEL, "thinker"]
    counted = client.completions.create(model=MODEL, prompt="1, 2,", temperature=0, max_tokens=2, logprobs=1)
    assert counted.choices[0].text
    return {
        "text": chat.create(messages=[user(QUESTION)], **settings).choices[0].message.content,
        "streamed": streamed,
        "object": parsed.choices[0].message.parsed.model_dump(),
        "call": [call.function.name, json.loads(call.function.arguments)],
        "after_call": chat.create(messages=turns, tool_choice="none", **errand).choices[0].message.content,
        "vectors": [row.embedding for row in packed.data],
        "failure": error_of(
            lambda: list(chat.create(model="scripted", messages=[user(FAILING)], stream=True))
        ),
    }


def responses():
    client, settings = openai_client(), {"model": MODEL, "temperature": 0, "max_output_tokens": 48}
    api = client.responses
    with api.stream(input=QUESTION, **settings) as stream:
        streamed = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert stream.get_final_response().output_text == streamed
    tool = {"type": "function", "name": "Weather", "parameters": Weather.model_json_schema(), "strict": False}
    errand = {"tools": [tool], "parallel_tool_calls": False, **settings}
    [call] = api.create(input=ERRAND, tool_choice={"type": "function", "name": "Weather"}, **errand).output
    items = [user(ERRAND), call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    floats = client.embeddings.create(model=EMBEDDER, input=TEXTS, encoding_format="float")
    return {
        "text": api.create(input=QUESTION, **settings).output_text,
        "streamed": streamed,
        "object": api.parse(input=QUESTION, text_format=Weather, **settings).output_parsed.model_dump(),
        "call": [call.name, json.loads(call.arguments)],
        "after_call": api.create(input=items, tool_choice="none", **errand).output_text,
        "vectors": [row.embedding for row in floats.data],
        "failure": error_of(lambda: list(api.create(model="scripted", input=FAILING, stream=True))),
    }


def langchain():
    server = {"base_url": f"{URL}/v1", "api_key": KEY, "max_retries": 0}
    model = langchain_openai.ChatOpenAI(model=MODEL, temperature=0, max_tokens=48, **server)
    proto = model.bind_tools([Weather], tool_choice="any", parallel_tool_calls=False).invoke(ERRAND)
    [call] = proto.tool_calls
    turns = [HumanMessage(ERRAND), proto, ToolMessage(RESULT, tool_call_id=call["id"])]
    embedder = langchain_openai.OpenAIEmbeddings(model=EMBEDDER, check_embedding_ctx_length=False, **server)
    return {
        "text": model.invoke(QUESTION).content,
        "streamed": "".join(chunk.content for chunk in model.stream(QUESTION, stream_usage=True)),
        "object": model.with_structured_output(Weather).invoke(QUESTION).model_dump(),
        "call": [call["name"], call["args"]],
        "after_call": model.bind_tools([Weather], tool_choice="none").invoke(turns).content,
        "vectors": embedder.embed_documents(TEXTS),
        "failure": error_of(lambda: list(model.stream(FAILING, model="scripted"))),
    }


def ollama_package():
    client = ollama.Client(URL, headers={"Authorization": f"Bearer {KEY}"})
    settings = {"model": MODEL, "options": {"temperature": 0, "num_predict": 48}}
    function = {"name": "Weather", "description": Weather.__doc__, "parameters": Weather.model_json_schema()}
    tools = [{"type": "function", "function": function}]
    # Ollama has no way to require a call, and the real model is too small to choose one.
    message = client.chat("scripted", [user(CALLING)], tools=tools).message
    [call] = message.tool_calls
    turns = [user(ERRAND), message, {"role": "tool", "tool_name": call.function.name, "content": RESULT}]
    shaped = client.chat(messages=[user(QUESTION)], format=Weather.model_json_schema(), **settings)
    assert [model.model for model in client.list().models] == [model.model for model in client.ps().models]
    assert client.show(MODEL).modelinfo["onnx.context_length"] == 8192
    assert len(client.embeddings(EMBEDDER, TEXTS[0]).embedding) == 384
    return {
        "text": client.chat(messages=[user(QUESTION)], **settings).message.content,
        "streamed": "".join(
            piece.response for piece in client.generate(prompt=QUESTION, stream=True, **settings)
        ),
        "object": json.loads(shaped.message.content),
        "call": [call.function.name, call.function.arguments],
        "after_call": client.chat(messages=turns, **settings).message.content,
        "vectors": client.embed(EMBEDDER, TEXTS).embeddings,
        "failure": error_of(lambda: list(client.chat("scripted", [user(FAILING)], stream=True))),
    }


def anthropic_package():
    client = anthropic.Anthropic(base_url=URL, api_key=KEY, max_retries=0, _strict_response_validation=True)
    api, settings = client.messages, {"model": MODEL, "max_tokens": 48, "extra_body": {"temperature": 0}}
    tools = [{"name": "Weather", "description": Weather.__doc__, "input_schema": Weather.model_json_schema()}]

    def streamed(**fields):
        with api.stream(**settings | fields) as stream:
            return stream.get_final_message()

    forced = {"type": "any", "disable_parallel_tool_use": True}
    message = streamed(messages=[user(ERRAND)], tools=tools, tool_choice=forced)
    [call] = message.content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    turns = [user(ERRAND), {"role": "assistant", "content": message.content}, user([result])]
    after = api.create(messages=turns, tools=tools, tool_choice={"type": "none"}, **settings)

    script = {"model": "thinker", "messages": [user(THINKING)], "tools": tools}
    built, whole = streamed(**script, max_tokens=99), api.create(**script, max_tokens=99)
    assert [block.type for block in built.content] == ["thinking", "text", "tool_use"], built
    for by_events, at_once in zip(built.content, whole.content, strict=True):
        assert by_events.to_dict().items() >= at_once.model_dump(exclude={"id"}, exclude_unset=True).items()
    counted = api.count_tokens(**script).input_tokens
    assert (
        counted == whole.usage.input_tokens + whole.usage.cache_read_input_tokens > whole.usage.input_tokens
    )
    assert [model.display_name for model in client.models.list()] == [EMBEDDER, "scripted", MODEL, "thinker"]
    assert client.models.retrieve(MODEL).max_input_tokens == 8192
    stranger = client.with_options(api_key="wrong").messages
    assert error_of(lambda: stranger.create(messages=turns, **settings)).startswith("AuthenticationError")
    return {
        "text": api.create(messages=[user(QUESTION)], **settings).content[0].text,
        "streamed": streamed(messages=[user(QUESTION)]).content[0].text,
        "object": api.parse(
            messages=[user(QUESTION)], output_format=Weather, **settings
        ).parsed_output.model_dump(),
        "call": [call.name, call.input],
        "after_call": after.content[0].text,
        "failure": error_of(lambda: streamed(model="scripted", messages=[user(FAILING)])),
    }


USES = (chat_completions, responses, langchain, ollama_package, anthropic_package)
print(json.dumps({use.__name__: use() for use in USES}))
