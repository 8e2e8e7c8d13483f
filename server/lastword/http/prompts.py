"""Prompts of text and ids, in the shapes that the dialects share."""

from lastword.http.fields import Fields, Value
from lastword.http.generation import CHOICES
from lastword.http.raw_images import with_images
from lastword.v1 import inference_pb2 as pb

MEDIA_MARKER = "<__media__>"


def read_prompts(fields: Fields) -> list[pb.GenerateRequest]:
    """A list with an id in it is one prompt, perhaps mixed with text. Any other list is several."""
    given = fields.need("prompt", becomes="parts")
    fields.rename("prompt_token_ids", given.path)
    if not isinstance(given.raw, list) or any(isinstance(item, int) for item in given.raw):
        return [_prompt(given)]
    if not 0 < len(given.raw) <= CHOICES:
        given.refuse(f"must list 1 to {CHOICES} prompts, not {len(given.raw):,}")
    return [_prompt(item) for item in given.items()]


def own_tokens(found: pb.TokenizeResponse) -> list[tuple[int, pb.ByteRange]]:
    """Without those that the tokenizer added, which cover none of the text."""
    return [pair for pair in zip(found.token_ids, found.offsets, strict=True) if pair[1].end > pair[1].start]


def _prompt(given: Value) -> pb.GenerateRequest:
    if isinstance(given.raw, str):
        return pb.GenerateRequest(prompt=given.text())
    if given.is_plain_ids:
        return pb.GenerateRequest(prompt_token_ids=given.integers())
    if isinstance(given.raw, dict):
        return _with_media(given.fields())
    if not isinstance(given.raw, list):
        given.expected("a string or a list")
    parts = (
        pb.Part(text=item.text()) if isinstance(item.raw, str) else pb.Part(token_id=item.integer())
        for item in given.items()
    )
    return pb.GenerateRequest(parts=parts)


def _with_media(fields: Fields) -> pb.GenerateRequest:
    """llama.cpp's."""
    text, images = fields.need("prompt_string"), list(fields.items("multimodal_data"))
    if not images:
        return pb.GenerateRequest(prompt=text.text())
    if (count := text.text().count(MEDIA_MARKER)) != len(images):
        text.refuse(f"must have {MEDIA_MARKER} once for each of the {len(images)} images, not {count} times")
    return pb.GenerateRequest(parts=with_images(fields, text.text().split(MEDIA_MARKER), images))
