from click.testing import CliRunner

from lastword.cli import main
from tests.support.pictures import message, png, pull_seeing
from tests.support.server import Server


def test_pictures_go_before_the_text_in_their_order(tmp_path):
    """The model's weights are random, so its answer is a witness to just what it was shown."""
    folder = pull_seeing(tmp_path / "source", tmp_path / "models/seer", "idefics3")
    red, blue = tmp_path / "red.png", tmp_path / "blue square.png"
    red.write_bytes(png("red"))
    blue.write_bytes(png("blue", shape="rectangle"))
    with Server("--model-repository", folder.parents[1]) as server:
        fields = {"max_tokens": 40, "regex": "[a-z]{40}", "sampling": {"seed": 1}}
        expected, swapped = (
            server.generate(messages=[message(*(path.read_bytes() for path in paths), "Hi")], **fields).text
            for paths in ((red, blue), (blue, red))
        )
        flags = ["--address", server.address, "--regex", "[a-z]{40}", "--seed", "1", "--image", str(red)]
        once = CliRunner().invoke(main, ["generate", *flags, "--image", str(blue), "Hi"])
        chat = CliRunner().invoke(main, ["chat", *flags], input=f"/image '{blue}'\nHi\n")
    assert once.stdout == chat.stdout == f"{expected}\n" != f"{swapped}\n"
