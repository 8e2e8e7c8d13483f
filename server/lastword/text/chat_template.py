"""A model's chat template, rendered as transformers renders it.

The template is code from a stranger, so it runs in Jinja's sandbox. What callers send is data: it is
never parsed as a template, and never becomes a control token.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from lastword.core.errors import ModelError, Refusal, first_line, invalid
from lastword.modelfiles.templates import DEFAULT_FILE, read_template_sources
from lastword.system.stopping import may_stop
from lastword.text import picture_marks, sandbox
from lastword.text.long_texts import Ends
from lastword.text.marks import secret_mark
from lastword.text.stitching import all_ids
from lastword.text.tokenizer import Tokenizer

Message = Mapping[str, Any]
"""In the shape that transformers gives to templates. Its `content` is a string, with any pictures marked."""

TRIAL_TOOL = {
    "type": "function",
    "function": {
        "name": "probe",
        "description": "probe_purpose",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
    },
}
_TRIAL_CALL = {
    "id": "call12345",
    "type": "function",
    "function": {"name": "probe", "arguments": {"key": "probe_value"}},
}
_QUESTION = {"role": "user", "content": "probe_user"}
TRIALS: Mapping[str, Sequence[Message]] = {
    "user": [_QUESTION],
    "system": [{"role": "system", "content": "probe_system"}, _QUESTION],
    "assistant": [_QUESTION, {"role": "assistant", "content": "probe_assistant"}, _QUESTION],
    "tool": [
        _QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [_TRIAL_CALL]},
        {"role": "tool", "content": "probe_tool", "tool_call_id": _TRIAL_CALL["id"], "name": "probe"},
    ],
}
"""For each role, the shortest conversation that has it."""

_SEAL = secret_mark()


class ChatTemplate:
    def __init__(
        self, source: str, special_tokens: Mapping[str, str], tokenizer: Tokenizer, tools_source: str = ""
    ) -> None:
        """`tools_source` is for requests with tools, where a model has a second template for those."""
        environment = sandbox.Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
        try:
            trees = [environment.parse(text) for text in (source, tools_source or source)]
            self._template = environment.metered(trees[0])
            self._tools_template = environment.metered(trees[1]) if tools_source else self._template
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(f"line {error.lineno} of the chat template is not Jinja: {error}") from error
        self.source = source
        self.variables = {name.name for tree in trees for name in tree.find_all(jinja2.nodes.Name)}
        self.deviations: dict[str, object] = {}
        """For the fingerprint."""
        self._defaults = {**special_tokens, "add_generation_prompt": True, "tools": None, "documents": None}
        self.tokenizer = tokenizer
        self._shows_pictures: dict[str, bool] = {}
        self.roles_in_parts: list[str] = []
        """Those whose text the template shows only if it comes as a list of parts."""
        for role in TRIALS:
            if not self._shows(role):
                self.roles_in_parts.append(role)
                if not self._shows(role):
                    self.roles_in_parts.pop()

    def encode(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> list[int]:
        return self.tokenize(self.render(messages, variables))

    def tokenize(self, prompt: str, ends: Ends | None = None) -> list[int]:
        """The template writes whatever BOS the model needs."""
        return ends.encode(self.tokenizer, prompt) if ends else all_ids(self.tokenizer, prompt)

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        return self._render([*map(self._in_its_form, messages)], variables)

    def tail(self, variables: Mapping[str, Any]) -> list[int]:
        """The ids that follow the text of a last message: its end, and the generation prompt."""
        return self.tokenize(self.trial("user", variables).rpartition(_QUESTION["content"])[2])

    def trial(self, role: str, variables: Mapping[str, Any] | None = None) -> str:
        """The prompt for one of TRIALS, or nothing if the template refuses it."""
        if variables is None:
            variables = {"tools": [TRIAL_TOOL]} if role == "tool" else {}
        try:
            return self.render(TRIALS[role], variables)
        except Refusal:
            return ""

    def _render(self, messages: list[Message], variables: Mapping[str, Any]) -> str:
        given = self._as_plain_text({**variables, "messages": messages})
        template = self._tools_template if given.get("tools") else self._template
        try:
            prompt = sandbox.render(template, self._defaults | given).replace(_SEAL, "")
            return self.tokenizer.with_marks_unescaped(prompt)
        except Exception as error:  # a template can fail in any way that Python can
            raise invalid(
                "messages", f"do not suit the model's chat template: {first_line(error)}"
            ) from error

    def _shows(self, role: str) -> bool:
        return f"probe_{role}" in self.trial(role)

    def _in_its_form(self, message: Message) -> Message:
        role, text = message["role"], message["content"]
        if placeholder := picture_marks.placeholder_in(text):
            if self._writes_placeholder(role, placeholder):
                return {**message, "content": picture_marks.as_parts(text)}
            text = picture_marks.as_text(text, _SEAL.join)  # so we write it, and its tokens stay whole
        return {
            **message,
            "content": [{"type": "text", "text": text}] if role in self.roles_in_parts else text,
        }

    def _writes_placeholder(self, role: str, placeholder: str) -> bool:
        """Most templates expect pictures only from the user."""
        if role not in self._shows_pictures:
            parts = picture_marks.as_parts(f"probe_{role}{picture_marks.marked(placeholder)}probe_after")
            trial = [
                {**each, "content": parts} if each["role"] == role else self._in_its_form(each)
                for each in TRIALS[role]
            ]
            try:
                prompt = self._render(trial, {})
            except Refusal:
                prompt = ""
            self._shows_pictures[role] = placeholder in prompt and "probe_after" in prompt
        return self._shows_pictures[role]

    def _as_plain_text(self, value: Any) -> Any:
        match value:
            case str():
                return self.tokenizer.as_plain_text(value)
            case Mapping():
                may_stop()
                return {self._as_plain_text(key): self._as_plain_text(item) for key, item in value.items()}
            case list():
                return [self._as_plain_text(item) for item in value]
        return value


def sealed(tag: str) -> str:
    """A tag of our own for a message's text, which stays a control token if it is one."""
    return tag[0] + _SEAL + tag[1:]


def read_chat_template(folder: Path, tokenizer: Tokenizer) -> ChatTemplate | None:
    sources = read_template_sources(folder)
    if "default" not in sources or not sources["default"].text:
        return None
    used = {name: sources[name] for name in ("default", "tool_use") if name in sources}
    tokens = {name: token.content for name, token in tokenizer.config.named.items()}
    default, *for_tools = (source.text for source in used.values())
    template = ChatTemplate(default, tokens, tokenizer, *for_tools)
    template.deviations = {
        "templates": {
            name: source.text
            for name, source in used.items()
            if source.file not in (DEFAULT_FILE, "tokenizer_config.json")
        },
        "template_tokens": {
            name: tokens[name] for name in sorted(tokenizer.config.named_elsewhere & template.variables)
        },
        "roles_in_parts": template.roles_in_parts,
    }
    return template


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it per instance)

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)  # in transformers, what is set inside stays inside


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
