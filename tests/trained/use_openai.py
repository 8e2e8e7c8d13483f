"""Holds a chat through the `openai` SDK, running any tools, and prints the model's replies as JSON.

Arguments: the gateway's URL, and the request as JSON, with `stream` for whether to stream.
"""

import json
import sys

import openai

CELSIUS = {"Paris": 17, "Tokyo": 29}
MOST_TURNS = 3


def complete(completions, stream, **request):
    if not stream:
        return completions.create(**request)
    with completions.stream(**request, stream_options={"include_usage": True}) as events:
        return events.until_done().current_completion_snapshot


def result_of(call):
    celsius = CELSIUS[json.loads(call.function.arguments)["city"]]
    return {"role": "tool", "tool_call_id": call.id, "content": json.dumps({"celsius": celsius})}


def replies(url, messages, **request):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    for _ in range(MOST_TURNS):
        completion = complete(client.chat.completions, model="model", messages=messages, **request)
        [choice] = completion.choices
        usage = completion.usage.model_dump(exclude_none=True)
        yield choice.message.model_dump() | usage | {"end": choice.finish_reason}
        if not choice.message.tool_calls:
            return
        messages = [*messages, choice.message, *map(result_of, choice.message.tool_calls)]


if __name__ == "__main__":
    print(json.dumps(list(replies(sys.argv[1], **json.loads(sys.argv[2])))))
