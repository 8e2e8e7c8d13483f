"""The playground in Chromium. The tests are in web/. They restart the server, so they run it themselves."""

import json
import os
import shutil

import pytest

from tests.interop.tools import WEB, run, web_scripts
from tests.support.gateway import BEGIN, EOS, FAIL, GO, write_model
from tests.support.pictures import drawn, png, pull_seeing, saved
from tests.support.server import SCRIPTED
from tests.support.smollm import ROOT

# The script is in the last message that is not the assistant's, so that a chat can have many.
TEMPLATE = (
    "{# <think> </think> #}{% for m in messages %}"
    "{% if messages[loop.index:] | rejectattr('role', 'eq', 'assistant') | list %}{{ m.content }}{% else %}"
    f"{{{{ m.content | replace('{BEGIN}', '<repo_name>') | replace('{GO}', '<reponame>')"
    f" | replace('{EOS}', '<|im_end|>') | replace('{FAIL}', '<file_sep>') }}}}"
    "{% endif %}{% endfor %}"
)


def chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not any(map(shutil.which, names)):
        if not (shutil.which("apt-get") and os.geteuid() == 0):
            pytest.fail("the playground's test needs Chromium: put it on PATH, or name it in CHROMIUM")
        run("apt-get", "update")
        run("apt-get", "install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core")
    return next(filter(None, map(shutil.which, names)))


def write_repositories(root, smollm):
    """What the server has at first, and after a restart."""
    write_model(root / "first/scripted", template=TEMPLATE, step_seconds=0.003)
    write_model(root / "first/small", template=TEMPLATE, parameters={"context_length": 128})
    (root / "first/smollm").symlink_to(smollm)
    pull_seeing(root / "checkpoint", root / "first/seeing", "idefics3")
    write_model(root / "second/newcomer", template=TEMPLATE, step_seconds=0.003)


def write_pictures(root):
    files = {
        "red.png": png("red"),
        "blue.png": png("blue"),
        "red.bmp": saved(drawn(), "BMP"),
        "sideways.jpg": saved(drawn(size=(4000, 3000)), "JPEG", orientation=6),
        "notes.png": b"Buy milk.",
    }
    for name, data in files.items():
        (root / name).write_bytes(data)


def test_the_playground_and_the_scripts_pass_the_linter():
    web_scripts()
    run("npm", "run", "lint", cwd=WEB)


def test_the_playground_works_in_a_browser(tmp_path, smollm_int8):
    write_repositories(tmp_path, smollm_int8.parent)
    write_pictures(tmp_path)
    variables = {"LASTWORD": json.dumps(SCRIPTED), "REPOSITORIES": str(tmp_path), "CHROMIUM": chromium()}
    run("node", "--test", web_scripts() / "playground.test.js", env=os.environ | variables, cwd=ROOT)
