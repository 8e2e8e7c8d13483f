"""A client of the HTTP gateway, which holds every route's replies to the promise."""

import http.client
import json
from contextlib import closing, contextmanager
from dataclasses import dataclass

from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import PATIENCE, SCRIPTED, Server

# A message cannot spell a control token, so the template turns these marks into the scripted model's orders.
BEGIN, GO, EOS, FAIL, HANG = "«»■✗⌛"
_ORDERS = {BEGIN: "<repo_name>", GO: "<reponame>", EOS: "<|im_end|>", FAIL: "<file_sep>", HANG: "<gh_stars>"}
_SPELL_ORDERS = "".join(f" | replace('{mark}', '{token}')" for mark, token in _ORDERS.items())
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content" + _SPELL_ORDERS + " }}{% endfor %}"
MIRROR = """{% for m in messages %}{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}\
{% endfor %}{% endfor %}{{ tools }}\
<repo_name>{% for m in messages %}{{ m.name }}:{{ m.content }};{% endfor %}\
{{ shown | tojson if shown is defined }}{{ documents | tojson if documents }}{{ reasoning_effort }}\
{{ enable_thinking }}{{ "?" if add_generation_prompt }}<|im_end|><reponame>"""
"""Has the scripted model answer with what its template was given. It counts as one that knows tools."""
TRANSCRIPT = """{% for m in messages %}{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}\
{% endfor %}{% endfor %}{{ tools }}\
<repo_name>{% for tool in tools or [] %}offer {{ tool.function.name }}|{% endfor %}{% for m in messages %}\
{% if m.reasoning_content %}thought {{ m.reasoning_content }}|{% endif %}{{ m.role }} {{ m.content }}|\
{% for call in m.tool_calls %}call {{ call.function.name }} {{ call.function.arguments | tojson }}|\
{% endfor %}{% endfor %}<|im_end|><reponame>"""
"""The same, for the tools and the parts of each turn."""

ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/completion",
    "/api/generate",
    "/api/chat",
    "/v1/messages",
)
ONE_OF_EACH_DIALECT = ("/v1/chat/completions", "/completion", "/api/chat", "/v1/messages")
_MARKS = ("[DONE]", {"type": "message_stop"})


def marked(script):
    """A message that makes the scripted model write `script`, and after it `Hello` for ever."""
    return f"{BEGIN}{script}{GO}"


def raw(script):
    return marked(script).translate(str.maketrans(_ORDERS))


def write_model(folder, config="", parameters=None, template=TEMPLATE, **behaviour):
    settings = {"eos_token": "<|im_end|>", "chat_template": template}
    write_scripted_version(folder / "1", files={"tokenizer_config.json": settings}, **behaviour)
    write_config(folder, config, **(parameters or {}))


def body_for(route, *, message, prompt, model, max_tokens=None, stream=False, **settings):
    """One request, in the route's own words. Chats get `message`, and the others `prompt`."""
    messages = [{"role": "user", "content": message}]
    own = {
        "/v1/chat/completions": {"messages": messages, "max_completion_tokens": max_tokens, **settings},
        "/v1/completions": {"prompt": prompt, "max_tokens": max_tokens, **settings},
        "/v1/responses": {"input": message, "max_output_tokens": max_tokens, **settings},
        "/completion": {"prompt": prompt, "n_predict": max_tokens, **settings},
        "/api/generate": {"prompt": prompt, "raw": True, "options": {"num_predict": max_tokens, **settings}},
        "/api/chat": {"messages": messages, "options": {"num_predict": max_tokens, **settings}},
        "/v1/messages": {"messages": messages, "max_tokens": max_tokens, **settings},
    }
    return {"model": model, "stream": stream, **own[route]}


def scripted_body(route, script, model="model", **settings):
    return body_for(route, message=marked(script), prompt=raw(script), model=model, **settings)


def call_of(name, **arguments):
    """As a model writes one whose template has no format of its own."""
    return (
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"
    )


def _not_json(word):
    raise AssertionError(f"{word} is not JSON")


def parse(data):
    return json.loads(data, parse_constant=_not_json)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return parse(self.data)

    @property
    def complaint(self):
        error = self.json["error"]
        return error if isinstance(error, str) else error["message"]


@dataclass
class Told:
    text: str
    finish: str | None
    """In the dialect's word. None if the answer ended with an error."""
    reason: str
    last: dict


def events(response):
    """Server-sent or not."""
    is_lines = response.headers["Content-Type"] == "application/x-ndjson"
    assert is_lines or response.headers["Content-Type"] == "text/event-stream"
    name = None
    for line in response:
        if line.startswith(b"event: "):
            name = line.decode().split()[1]
        elif line == b"data: [DONE]\n":
            yield "[DONE]"
        elif is_lines or line.startswith(b"data: "):
            event = parse(line.removeprefix(b"data: "))
            assert event.get("type") == name
            yield event


def text_in(event):
    """What a reply, or one event of a stream, adds to the answer."""
    match event:
        case {"choices": [{"text": text}]} | {"response": str(text)} | {"content": str(text)}:
            return text
        case (
            {"choices": [{"delta": message}]}
            | {"choices": [{"message": message}]}
            | {"message": dict(message)}
        ):
            return message.get("content") or ""
        case {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
            return text
        case {"type": "message", "content": blocks}:
            return "".join(block.get("text", "") for block in blocks)
        case {"output": items}:
            return "".join(
                part["text"] for item in items if item["type"] == "message" for part in item["content"]
            )
    return ""


def ending_in(event):
    """The dialect's word and the true reason, if this event ends the answer."""
    match event:
        case {"type": "error", "sequence_number": _}:
            return None  # response.failed follows
        case {"type": "response.completed" | "response.incomplete" | "response.failed", "response": response}:
            return ending_in(response)
        case {"status": "failed", "lastword": own} | {"error": str() | dict(), "lastword": own}:
            return None, own["stop_reason"]
        case (
            {"choices": [{"finish_reason": str(finish), "lastword": own}]}
            | {"stop_reason": finish, "lastword": own}
            | {"delta": {"stop_reason": finish}, "lastword": own}
            | {"status": finish, "lastword": own}
            | {"stop": True, "stop_type": finish, "lastword": own}
            | {"done": True, "done_reason": finish, "lastword": own}
        ):
            return finish, own["stop_reason"]
    return None


def tell(route, told, *, is_stream=True):
    """Checks that the events end exactly once, and that only a whole answer has the mark of one."""
    told = list(told)
    has_mark = told[-1] in _MARKS
    *earlier, last = told[:-1] if has_mark else told
    assert not any(event in _MARKS for event in earlier)
    assert not any(map(ending_in, earlier))
    finish, reason = ending_in(last)
    assert has_mark == (is_stream and route.endswith(("completions", "messages")) and finish is not None)
    return Told("".join(map(text_in, [*earlier, last])), finish, reason, last)


class Gateway(Server):
    def __init__(self, root, *flags, command=SCRIPTED, **options):
        super().__init__("--model-repository", root, "--http-port", 0, *flags, command=command, **options)
        self.root = root
        self.url, self.host = self.wait_for_log(r"HTTP on (https?://(\S+\d))\n").groups()

    def connection(self):
        return http.client.HTTPConnection(self.host, timeout=PATIENCE)

    @contextmanager
    def sent(self, path, body=None, headers=None, verb=None):
        """Gives the connection, which is closed afterwards. Like curl, it names no content type."""
        with closing(self.connection()) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(verb or ("GET" if body is None else "POST"), path, data, headers or {})
            yield connection

    def fetch(self, *request, **options):
        with self.sent(*request, **options) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def ok(self, *request, **options):
        reply = self.fetch(*request, **options)
        assert reply.status == 200, reply.data
        return reply.json

    @contextmanager
    def stream(self, path, body):
        with self.sent(path, body | {"stream": True}) as connection, connection.getresponse() as response:
            assert response.status == 200, response.read()
            yield events(response)

    def events(self, path, body):
        with self.stream(path, body) as told:
            return list(told)

    def answer(self, route, body):
        told = self.events(route, body) if body["stream"] else [self.ok(route, body)]
        return tell(route, told, is_stream=body["stream"])

    def play(self, route, script, **settings):
        return self.answer(route, scripted_body(route, script, **settings))

    def transcript(self, route, **fields):
        reply = self.ok(route, {"model": "transcript", "stream": False, **fields})
        return text_in(reply).split("|")[:-1]

    def load(self):
        load = self.ask("GetLoad")
        return load.running_request_count, load.queued_request_count
