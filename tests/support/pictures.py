"""Pictures drawn in code, and the processors, tokens and templates of the families that see."""

import base64
import dataclasses
import io
import json
import struct
import zlib

import numpy as np
import tokenizers
from PIL import Image, ImageDraw
from tokenizers import decoders, models, pre_tokenizers

from lastword.convert.pull import pull
from lastword.images.processors import read_image_processor
from lastword.text.tokenizer import Tokenizer
from tests.support.answers import model_of
from tests.support.towers import PIXEL_SCALE, SEEING, write_seeing


def drawn(colour="red", size=(64, 48), shape="ellipse"):
    """One shape on white, with a black mark at the top left so that no turn leaves it the same."""
    image, (width, height) = Image.new("RGB", size, "white"), size
    pen = ImageDraw.Draw(image)
    getattr(pen, shape)((width // 4, height // 4, 3 * width // 4, 3 * height // 4), fill=colour)
    pen.rectangle((0, 0, width // 16, height // 32), fill="black")
    return image


def noise(size, bands=3, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], bands), np.uint8))


def saved(image, kind="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def png(*arguments, **options):
    return saved(drawn(*arguments, **options))


def png_claiming(width, height):
    """Its header and its checksums are sound, but it has the pixels of a tiny picture."""
    data = png()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/png;base64,{in_base64(data)}"


def message(*pieces, role="user", **fields):
    """For gRPC, from texts and files."""
    parts = [{"text": piece} if isinstance(piece, str) else {"image": {"data": piece}} for piece in pieces]
    return {"role": role, "parts": parts, **fields}


def _template(placeholder, text_filter=""):
    """Like most real ones, it expects pictures only from the user."""
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        f"{{% if part.type == 'text' %}}{{{{ part.text{text_filter} }}}}"
        f"{{% elif m.role == 'user' %}}{placeholder}{{% endif %}}"
        "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


@dataclasses.dataclass
class Family:
    tokens: list
    template: str
    images: dict
    processor: dict


FAMILIES = {
    "idefics3": Family(
        ["<image>", "<fake_token_around_image>", "<global-img>"]
        + [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)],
        _template("<image>"),
        {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 64},
            "max_image_size": {"longest_edge": 32},
        },
        {"image_seq_len": 4},
    ),
    "gemma3": Family(
        ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        _template("<start_of_image>", " | trim"),
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"width": 64, "height": 48}},
        {"image_seq_length": 6},
    ),
    "qwen": Family(
        ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
        _template("<|vision_start|><|image_pad|><|vision_end|>"),
        {
            "image_processor_type": "Qwen2VLImageProcessorFast",
            "patch_size": 8,
            "size": {"shortest_edge": 1024, "longest_edge": 16 << 20},
        },
        {},
    ),
}


_TOWERS = {
    "idefics3": ("idefics3", {}, {"image_seq_len": 16}),
    "gemma3": ("gemma3", {"size": {"width": 144, "height": 144}}, {"image_seq_length": 81}),
    "qwen": ("qwen3_vl", {"patch_size": 4}, {}),
}


def seeing_files(family, **image_settings):
    """By name. The tokenizer has a token for each byte, and the family's own."""
    family, letters = FAMILIES[family], sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", *family.tokens])
    return {
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "chat_template": family.template},
        "preprocessor_config.json": PIXEL_SCALE | family.images | image_settings,
        "processor_config.json": family.processor,
    }


def pull_seeing(source, model_folder, family):
    """A tiny model with random weights."""
    name, images, processor = _TOWERS[family]
    files = seeing_files(family, **images) | {"processor_config.json": processor}
    return pull(str(write_files(write_seeing(source, SEEING[name]), files)), model_folder)


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def model_that_sees(folder, template, context_length=100_000):
    """For `validate`, with no server."""
    tokenizer = Tokenizer(folder / "tokenizer.json")
    model = model_of(tokenizer, template, context_length, eos_ids=[tokenizer.token_id("<|im_end|>")])
    return dataclasses.replace(model, image_processor=read_image_processor(folder, tokenizer))
