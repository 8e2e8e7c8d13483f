"""OpenAI's custom tools take free text. To a model, each is a function of one string."""

import json
import re

from lastword.http.fields import Fields

KEY = "input"

_OPENING = re.compile(r'[^:]*+:\s*+"')
# Half of a surrogate pair waits for the other.
_CHARACTERS = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4})*+')


def schema(shape: Fields) -> str:
    """A regular expression is enforced where it can be. A Lark grammar is only shown."""
    text = {"type": "string"}
    if (kind := shape.take("type")) and kind.one_of("text", "grammar") == "grammar":
        grammar = inner.fields() if (inner := shape.take("grammar")) else shape
        definition = grammar.need("definition").text()
        if grammar.need("syntax").one_of("lark", "regex") == "regex":
            text["pattern"] = f"^(?:{definition})$"
        else:
            text["description"] = f"Text in this Lark grammar:\n{definition}"
    return json.dumps({"type": "object", "properties": {KEY: text}, "required": [KEY]}, ensure_ascii=False)


class FreeText:
    """Takes the string out of a call's arguments, as they come."""

    def __init__(self) -> None:
        self._unread = ""
        self._has_begun = False

    def add(self, arguments: str) -> str:
        self._unread += arguments
        if not self._has_begun:
            if not (opening := _OPENING.match(self._unread)):
                return ""
            self._unread, self._has_begun = self._unread[opening.end() :], True
        found = _CHARACTERS.match(self._unread)
        assert found is not None, "it matches the empty text"
        self._unread = self._unread[found.end() :]
        text: str = json.loads(f'"{found[0]}"', strict=False)
        return text
