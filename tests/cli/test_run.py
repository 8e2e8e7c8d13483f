"""`run` and `serve SOURCE`, as someone who has just installed lastword meets them."""

import os
import subprocess
import sys

import pexpect
import pytest

from tests.support.encoders import write_bert
from tests.support.mock_hub import HUB_ID, MockHub
from tests.support.server import LASTWORD, PATIENCE, Server, run_lastword
from tests.support.tiny import write_checkpoint

SAYS_CAT = ("--choice", "cat")  # all that random weights can be relied on for


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    with MockHub(write_checkpoint(folder / "hub"), folder / "home") as hub:
        yield hub


@pytest.fixture(scope="module")
def first_runs(hub):
    """Two at once, with nothing stored."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "env": hub.env()}
    runs = [subprocess.Popen([*LASTWORD, "run", HUB_ID, "the", *SAYS_CAT], **options) for _ in range(2)]
    return [(each.communicate(timeout=PATIENCE)[0].strip(), each.returncode) for each in runs]


def test_two_first_runs_at_once_share_one_build(hub, first_runs):
    assert first_runs == [("cat", 0)] * 2
    assert hub.listing_count == 1
    assert [path.name for path in hub.home.glob("data/lastword/models/[!.]*/*")] == ["1"]


def test_a_second_run_asks_the_hub_nothing_and_leaves_nothing(hub, first_runs, tmp_path_factory):
    asked, scratch = len(hub.paths), tmp_path_factory.mktemp("t")
    # A server's settings must not reach the one inside `run`.
    env = hub.env() | {"TMPDIR": str(scratch), "LASTWORD_API_KEY": "k", "LASTWORD_ADDRESS": "unix:/none"}
    result = run_lastword("run", HUB_ID.upper(), *SAYS_CAT, input="the", env=env)
    assert (result.stdout.strip(), result.returncode, len(result.stderr.splitlines())) == ("cat", 0, 1)
    assert (len(hub.paths), list(scratch.iterdir())) == (asked, [])


def test_serve_builds_what_is_missing_and_serves_nothing_else(hub, first_runs, tmp_path):
    (hub.home / "data/lastword/models/broken/1").mkdir(parents=True)
    with Server(
        HUB_ID, write_bert(tmp_path / "My Bert (2)"), "--model-control-mode", "explicit", env=hub.env()
    ) as server:
        assert (sorted(server.models()), server.status()) == (["model", "my-bert-2"], "SERVING")
        assert server.generate(model=HUB_ID, prompt="the", max_tokens=1).started.model == "model"
        refused = run_lastword("chat", "my-bert-2", "--address", server.address, input="")
        assert refused.stderr.startswith("Error: my-bert-2 writes no text; it can embed: use `lastword embed")
        refused = run_lastword("chat", HUB_ID, "--address", server.address, input="")
        assert (
            "has no chat template, so it can only continue a text: use `lastword generate" in refused.stderr
        )


def real_run(smollm_int8):
    return ("run", "smollm", "--model-repository", str(smollm_int8.parents[1]), "--temperature", "0")


def test_what_is_piped_in_goes_before_the_question(smollm_int8):
    result = run_lastword(*real_run(smollm_int8), "What is my name?", "--stop", ".", input="I am Tamsin.\r\n")
    assert "Tamsin" in result.stdout


def test_in_a_terminal_ctrl_c_stops_an_answer_and_keeps_the_chat(smollm_int8):
    program, *arguments = (*LASTWORD, *real_run(smollm_int8))
    env = os.environ | {"TERM": "xterm"}
    with pexpect.spawn(program, arguments, env=env, encoding="utf-8", timeout=PATIENCE) as terminal:
        terminal.expect("> ")
        terminal.sendline("My name is Tamsin. List every country in the world.")
        terminal.expect(r"world\.\r\n[^\n]*?[a-z]{2} ")
        terminal.sendintr()
        terminal.expect_exact("[stopped]")
        terminal.expect("> ")
        terminal.sendline("/image missing.png")
        terminal.expect_exact("cannot read 'missing.png'")
        terminal.expect("> ")
        terminal.sendline("What is my name?")
        terminal.expect("Tamsin")
        terminal.sendintr()  # whether or not the answer has just ended
        terminal.expect("> ")
        terminal.sendline("/bye")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


TWO_SIGNALS = """
import os, signal
from lastword.convert.staging import exit_cleanly_on_signals
exit_cleanly_on_signals()
both = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, both)
for number in both:
    os.kill(os.getpid(), number)
try:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, both)
finally:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [])  # any call that looks for signals
"""


def test_a_build_that_hears_of_ctrl_c_from_the_terminal_and_from_run_ends_quietly():
    result = run_lastword(command=(sys.executable, "-c", TWO_SIGNALS))
    assert (result.returncode, result.stderr) == (130, "")
