"""A chat with pictures gives the very ids and pixels of its family's processor in transformers."""

import hashlib
import json
import random
from importlib.metadata import version
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from lastword.requests.generate import validate
from lastword.v1 import inference_pb2 as pb
from tests.interop.published import chat_templates
from tests.interop.tools import run, venv
from tests.support.pictures import (
    FAMILIES,
    message,
    model_that_sees,
    noise,
    png,
    saved,
    seeing_files,
    write_files,
)

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMALL_TILES = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
QWEN = {"patch_size": 16, "merge_size": 2, "size": {"shortest_edge": 65_536, "longest_edge": 16 << 20}}
GEMMA_TOKENS = {
    "image_token": "<image_soft_token>",
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
}
# A family, changes to its settings for images, and whether it is cheap enough for many sizes.
CASES = {
    "smolvlm as published": ("idefics3", {}, False),
    "small tiles": ("idefics3", SMALL_TILES, True),
    "a side that is no whole number of tiles": (
        "idefics3",
        SMALL_TILES | {"size": {"longest_edge": 75}},
        True,
    ),
    "one tile": ("idefics3", SMALL_TILES | {"size": {"longest_edge": 32}}, True),
    "no splitting": ("idefics3", SMALL_TILES | {"do_image_splitting": False}, True),
    "gemma3": ("gemma3", {"size": {"width": 896, "height": 896}, "resample": 2}, False),
    "gemma3 with pan and scan, which its processor turns off": ("gemma3", {"do_pan_and_scan": True}, True),
    "qwen": ("qwen", QWEN, False),
    "qwen with few pixels": ("qwen", {"min_pixels": 2048, "max_pixels": 20_000}, True),
}
TEMPLATES = {
    "trl/idefics3": "idefics3",
    "trl/smolvlm": "idefics3",
    "trl/gemma3": "gemma3",
    "trl/qwen3_vl": "qwen",
    "trl/qwen3_5_think": "qwen",
    "trl/qwen3_8": "qwen",
    "llama.cpp/Qwen3.5-4B": "qwen",
}
"""Published ones, with their families."""


def write_pictures(folder):
    """Gives the chats for every case, and those for the cheap ones."""
    chance = random.Random(0)
    sizes = [(1, 1), (2, 300), (300, 2), (128, 128), (96, 128), (40, 24), (24, 56)]
    sizes += [(chance.randint(3, 260), chance.randint(3, 260)) for _ in range(40)]
    files = {
        "photo": saved(noise((1210, 907)), "JPEG", orientation=6),
        "clear": saved(noise((333, 80), bands=4)),
        "webp": saved(noise((90, 70), bands=4), "WEBP"),
        "gif": saved(noise((70, 90)), "GIF", transparency=3),
        "grey": saved(noise((50, 90), bands=2)),
        "cmyk": saved(noise((90, 50)).convert("CMYK"), "JPEG"),
    } | {f"{width}x{height}": saved(noise((width, height))) for width, height in sizes}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    photo, clear, *others = (folder / name for name in files)
    turns = [
        ("system", ["Be brief."]),
        ("user", ["This:\n", clear, " and ", clear, "\nSame?"]),
        ("assistant", ["Yes"]),
    ]
    chats = [[("user", [photo, "What is it?"])], [*turns, ("user", [clear])]]
    return chats, [[("user", ["See", path])] for path in others]


def write_version(folder, family, changes, template=None):
    """SmolVLM's own files. The other families, which are gated or large, borrow its tokenizer."""
    names = ("tokenizer.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
    files = {name: json.loads(Path(hf_hub_download(SMOLVLM, name)).read_text()) for name in names}
    if family != "idefics3":
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(files["tokenizer.json"]))
        tokenizer.add_special_tokens(FAMILIES[family].tokens)
        named = GEMMA_TOKENS if family == "gemma3" else {}
        files = {
            "tokenizer.json": json.loads(tokenizer.to_str()),
            "tokenizer_config.json": {
                "chat_template": FAMILIES[family].template,
                "extra_special_tokens": named,
            },
            "preprocessor_config.json": dict(FAMILIES[family].images),
            "processor_config.json": FAMILIES[family].processor,
        }
    files["preprocessor_config.json"] |= changes
    if template:
        files["tokenizer_config.json"]["chat_template"] = chat_templates()[template].read_text()
    return write_files(folder, files), files["tokenizer_config.json"]["chat_template"]


def for_transformers(chat):
    def part(piece):
        return (
            {"type": "text", "text": piece}
            if isinstance(piece, str)
            else {"type": "image", "path": str(piece)}
        )

    return [{"role": role, "content": [*map(part, pieces)]} for role, pieces in chat]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """For each case its folder, its template, its chats, and what transformers makes of those."""
    root = tmp_path_factory.mktemp("processors")
    chats, more = write_pictures(root)
    cases, job = {}, {}
    for name, (family, changes, is_cheap) in CASES.items():
        folder, template = write_version(root / name, family, changes)
        cases[name] = folder, template, chats + more * is_cheap
        job[name] = family, str(folder), [*map(for_transformers, cases[name][2])]
    for name, family in TEMPLATES.items():
        folder, template = write_version(root / name, family, FAMILIES[family].images, name)
        cases[name] = folder, template, chats[1:]
        job[name] = family, str(folder), [*map(for_transformers, chats[1:])]
    # Pillow's releases round differently, so both sides have the same.
    packages = ("--no-compile", "transformers~=5.27.0", "jinja2", f"pillow=={version('pillow')}")
    script = Path(__file__).with_name("process_pictures.py")
    results = json.loads(run(venv("processors", *packages) / "bin/python", script, input=json.dumps(job)))
    return {name: (*case, results[name]) for name, case in cases.items()}


@pytest.mark.parametrize("name", [*CASES, *TEMPLATES])
def test_ids_and_pixels_are_those_of_transformers(originals, name):
    folder, template, chats, results = originals[name]
    model = model_that_sees(folder, template)
    for chat, expected in zip(chats, results, strict=True):
        messages = [
            message(*(piece if isinstance(piece, str) else piece.read_bytes() for piece in pieces), role=role)
            for role, pieces in chat
        ]
        request = validate(pb.GenerateRequest(messages=messages), model, b"")
        tiles = [[*tile.pixels.shape, hashlib.sha256(tile.pixels).hexdigest()] for tile in request.images]
        assert {"ids": list(request.prompt), "tiles": tiles} == expected, chat


@pytest.mark.parametrize("tools", [[], [{"name": "look"}]], ids=["no tools", "tools"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_published_template_shows_the_pictures_of_every_role_beside_their_texts(tmp_path, name, tools):
    folder = write_files(tmp_path, seeing_files(TEMPLATES[name]))
    model = model_that_sees(folder, chat_templates()[name].read_text())
    roles = ["system", "user", "assistant", "user", "user", "assistant", "tool", "system", "user"]
    files = [png((25 * index, 0, 0)) for index in range(len(roles))]
    messages = [message(f"Text{at}", files[at], f"After{at}", role=role) for at, role in enumerate(roles)]
    messages[5]["tool_calls"], messages[6]["tool_call_id"] = [{"id": "a", "name": "look"}], "a"
    request = validate(pb.GenerateRequest(messages=messages, tools=tools), model, b"")
    for index, file in enumerate(files):
        whole = validate(pb.GenerateRequest(messages=[message(file)]), model, b"").images[-1]
        (tile,) = (tile for tile in request.images if tile.digest == whole.digest)
        before, after = map(
            model.tokenizer.decode, (request.prompt[: tile.start], request.prompt[tile.end :])
        )
        assert (f"Text{index}" in before, f"After{index}" in after) == (True, True)
