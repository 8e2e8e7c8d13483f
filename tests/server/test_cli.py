import re
import socket

from tests.support.scripted import BEGIN, FAIL, GO
from tests.support.server import run_lastword


def test_generate_streams_the_answer_and_ends_with_the_reason_and_speed(real):
    result = run_lastword(
        "generate", "--address", real.address, "--temperature", 0, "What is the capital of France?"
    )
    assert (result.returncode, "Paris" in result.stdout) == (0, True)
    assert re.fullmatch(r"\[EOS, \d+ tokens, [\d.]+ tokens/s, .*\]\n", result.stderr)


def test_generate_goes_on_from_a_prefill(real):
    flags = ["--address", real.address, "--temperature", 0, "--max-tokens", 1]
    result = run_lastword("generate", *flags, "--prefill", "The capital of Italy is", "Name a capital.")
    assert result.stdout == " Rome\n"


def test_generate_continues_standard_input_when_the_model_has_no_template(scripted, tokenizer):
    prompt = f"\ufeff{tokenizer.decode([BEGIN])} apple\r\n{tokenizer.decode([11, GO])}"
    assert (
        run_lastword("generate", "--address", scripted.address, "--model", "base", input=prompt).stdout
        == " apple\n\n"
    )


def test_a_cut_answer_shows_its_text_and_fails(scripted, tokenizer):
    prompt = f"{tokenizer.decode([BEGIN])} apple{tokenizer.decode([FAIL, GO])}"
    result = run_lastword("generate", "--address", scripted.address, "--model", "model", "--raw", prompt)
    assert (result.returncode, result.stdout) == (1, " apple\n")
    assert re.match(r"\[ERROR, 1 token, .*\nError: .*scripted failure", result.stderr)


def test_chat_remembers_the_conversation_until_it_is_cleared(real):
    lines = "My name is Tamsin.\nWhat is my name?\n/clear\nWhat is my name?\n"
    result = run_lastword(
        "chat", "--address", real.address, "--temperature", 0, "--max-tokens", 24, "--stop", "\n", input=lines
    )
    assert ["Tamsin" in answer for answer in result.stdout.splitlines()[1:]] == [True, False]


def test_models_lists_what_is_served(real):
    assert run_lastword("models", "--address", real.address).stdout.split()[6:11] == [
        "smollm",
        "ready",
        "1",
        "generate",
        "8192",
    ]


def test_a_refusal_and_a_missing_server_are_one_line_each(real):
    refused = run_lastword("generate", "--address", real.address, "--top-p", 7, "Hi")
    assert refused.stderr == "Error: sampling.top_p must be from 0 to 1, not 7.0 (INVALID_ARGUMENT)\n"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run_lastword("chat", "--address", f"127.0.0.1:{closed.getsockname()[1]}", input="")
    assert re.fullmatch("Error: no server answers at .*lastword serve.*\n", result.stderr)


def test_generate_takes_a_constraint_inline_or_from_a_file(chats, tmp_path):
    (tmp_path / "grammar").write_text('root ::= "a"')
    (tmp_path / "schema").write_text('{"const": 1}')
    for flags, expected in [
        (["--json-schema", '{"const": 2}'], "2\n"),
        (["--json-schema", tmp_path / "schema"], "1\n"),
        (["--grammar", tmp_path / "grammar"], "a\n"),
        (["--choice", "Hello", "--choice", "Bye"], "Hello\n"),
    ]:
        result = run_lastword("generate", "--address", chats.address, "--model", "fallback", *flags, "Hi")
        assert result.stdout == expected


def test_generate_fills_in_before_a_suffix_with_no_prompt(chats):
    flags = ["--address", chats.address, "--model", "short", "--max-tokens", 1, "--suffix", " world"]
    assert run_lastword("generate", *flags, "").stdout == "Hello\n"


def test_chat_outlives_the_context(chats):
    flags = ["--address", chats.address, "--model", "short", "--system", "Be brief.", "--max-tokens", 1]
    result = run_lastword("chat", *flags, input="Hi\n" * 20)
    assert (result.returncode, result.stdout) == (0, "Hello\n" * 20)
    assert "2 old messages forgotten" in result.stderr
