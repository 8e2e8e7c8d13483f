"""Prints how many seconds transformers takes from a picture's file to the first token about it.

Arguments: a hub id and a number of threads. Each line of standard input is a path and a question, as JSON.
"""

import json
import sys
import time

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


@torch.inference_mode()
def main(hub_id, threads):
    torch.set_num_threads(threads)
    processor = AutoProcessor.from_pretrained(hub_id)
    # Without AMX, the checkpoint's bfloat16 is slower.
    model = AutoModelForImageTextToText.from_pretrained(hub_id, dtype=torch.float32)

    def first_token(picture, question, **options):
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = processor(text=prompt, images=[picture], return_tensors="pt", **options)
        model.generate(**inputs, do_sample=False, max_new_tokens=1)

    first_token(Image.new("RGB", (64, 64)), "Hello", do_image_splitting=False)
    print("ready", flush=True)
    for path, question in map(json.loads, sys.stdin):
        began = time.perf_counter()
        first_token(Image.open(path), question)
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
