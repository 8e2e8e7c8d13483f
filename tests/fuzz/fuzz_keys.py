"""Key files."""

from lastword.app.key_lines import read_key_file
from lastword.service.keys import digest_of

_KEY = "3f9c1b7e5a2d4c6f8e0a9b1c2d3e4f5a"
WORDS = [*"\n\r \t\x0c\x85\u2028\ufeff\0#;=,\"'-_.Aa1é", "//", "/*", "rem ", "API keys", "Name", "Xxx", _KEY]


def seeds():
    yield f"# the team\nalice {_KEY}\n\n{_KEY[::-1]}\r\n; bob sk-Zx81Qw7LmN02=\n"
    yield f"API keys\n{_KEY} carol\nk8s-team correct-horse-battery-staple\nAuth0Keys 1May2026\n/* x\n{_KEY}"


def check(text):
    keys, complaints = read_key_file(text, is_admin=False)
    lines = text.split("\n")
    assert len(keys) + len(complaints) <= len(lines)
    secrets = {digest_of(words[-1]): words[-1] for words in map(str.split, lines) if 0 < len(words) <= 2}
    for key in keys:
        assert secrets[key.digest].isascii()
        assert key.name.isprintable()
        assert secrets[key.digest] != key.name  # which is logged
    assert not any(_KEY in complaint for complaint in complaints)
    assert read_key_file("\n".join(f"# {line}" for line in lines), is_admin=False) == ([], [])
