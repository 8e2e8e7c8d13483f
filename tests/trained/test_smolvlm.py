"""SmolVLM-256M-Instruct, from a picture's file to an answer."""

import inspect
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.interop.tools import LONG_PATIENCE, run, torch_python
from tests.support.decoders import log_softmax
from tests.support.pictures import message
from tests.support.server import finish
from tests.trained import kept
from tests.trained.chats import serve

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
EOS, MAX_TOKENS = 49279, 40
CHATS = [
    ["street.png", "Describe this picture."],
    ["Here is one:", "street.png", "and another:", "sign.png", "What does the second one say?"],
]
GREEDY = {"max_tokens": MAX_TOKENS, "sampling": {"temperature": 0}, "timeout": LONG_PATIENCE}


def draw_pictures(folder):
    """They are wide, and so have few tiles: 9 and 5."""
    street, sign = Image.new("RGB", (900, 420), "skyblue"), Image.new("RGB", (1000, 230), "yellow")
    pen = ImageDraw.Draw(street)
    pen.rectangle((0, 330, 900, 420), fill="green")
    pen.rectangle((320, 190, 560, 350), fill="brown")
    pen.polygon([(290, 190), (590, 190), (440, 70)], fill="red")
    pen.ellipse((720, 30, 830, 140), fill="gold")
    ImageDraw.Draw(sign).text((90, 50), "OPEN DAILY", fill="black", font_size=130)
    street.save(folder / "street.png")
    sign.save(folder / "sign.png")


@pytest.fixture(scope="module")
def reference():
    python, script = torch_python(), kept.HERE / "see_with_transformers.py"

    def compute(folder):
        folder.mkdir()
        draw_pictures(folder)
        (folder / "chats.json").write_text(json.dumps({"chats": CHATS, "max_tokens": MAX_TOKENS}))
        run(python, script, kept.checkpoint(SMOLVLM), folder)

    settings = CHATS, MAX_TOKENS, inspect.getsource(draw_pictures)
    return kept._kept(SMOLVLM, "transformers", compute, [script, kept._packages_of(python)], settings)


def messages_of(chat, folder):
    return [message(*((folder / part).read_bytes() if part.endswith(".png") else part for part in chat))]


def test_at_fp32_the_prompts_and_greedy_answers_are_those_of_transformers(reference):
    with serve(SMOLVLM, "fp32") as server:
        for chat, expected in zip(CHATS, json.loads((reference / "answers.json").read_text()), strict=True):
            assert server.prompt_ids(messages=messages_of(chat, reference)) == expected["prompt"]
            answer = server.generate(messages=messages_of(chat, reference), **GREEDY)
            print(answer.text)
            assert answer.ids + [EOS] * (answer.reason == "EOS") == expected["ids"]


def test_at_int8_it_reads_a_sign_with_the_same_bits_in_company_and_when_cached(reference):
    asked = {"messages": messages_of(CHATS[1], reference), "logprobs": 5, **GREEDY}
    with serve(SMOLVLM, "int8") as server:
        other = server.call(prompt="Once upon a time", min_tokens=200, max_tokens=200, timeout=LONG_PATIENCE)
        first = server.generate(**asked)
        finish(other)
        again = server.generate(**asked)
    print(first.text)
    assert "open daily" in first.text.lower()
    assert (again.ids, again.logprobs) == (first.ids, first.logprobs)
    exact = log_softmax(np.load(reference / "logits.npz")["arr_1"][0])
    assert first.logprobs[0].logprob == pytest.approx(exact[first.ids[0]], abs=0.2)
