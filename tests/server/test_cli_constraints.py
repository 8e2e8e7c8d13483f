"""`lastword generate` succeeds under a constraint only with a match."""

import pytest

from tests.support.server import run_lastword


@pytest.mark.parametrize("command", ["generate", "chat"])
def test_an_answer_that_is_cut_before_it_matches_fails(chats, command):
    flags = ["--address", chats.address, "--model", "fallback", "--regex", "(Hello){3}", "--max-tokens", 2]
    result = run_lastword(command, *flags, input="Hi")
    assert (result.returncode, result.stdout) == (1, "HelloHello\n")
    assert "before it matched its constraint" in result.stderr


@pytest.mark.parametrize(
    ("flag", "content"), [("--json-schema", ""), ("--grammar", "\ufeff\r\n"), ("--regex", None)]
)
def test_an_empty_constraint_is_refused(chats, tmp_path, flag, content):
    (tmp_path / "file").write_text(content or "")
    value = "" if content is None else tmp_path / "file"
    result = run_lastword("generate", "--address", chats.address, "--model", "fallback", flag, value, "Hi")
    assert (result.returncode, result.stdout, "would constrain nothing" in result.stderr) == (2, "", True)
