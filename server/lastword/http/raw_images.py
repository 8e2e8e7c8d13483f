"""Prompts that skip the chat template, and mark in their text where each image goes."""

from collections.abc import Sequence

from lastword.http.content import read_image
from lastword.http.fields import Fields, Value
from lastword.v1 import inference_pb2 as pb


def with_images(fields: Fields, texts: Sequence[str], images: Sequence[Value]) -> list[pb.Part]:
    """An image goes between each two texts."""
    parts = []
    for text, image in zip(texts, [*images, None], strict=True):
        if text:
            parts.append(pb.Part(text=text))
        if image:
            fields.rename(f"parts[{len(parts)}].image", image.path)
            parts.append(pb.Part(image=pb.Image(data=read_image(image))))
    return parts
