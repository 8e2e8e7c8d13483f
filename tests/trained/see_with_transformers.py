"""Answers questions about pictures greedily, in float32. Arguments: a checkpoint, and a folder.

The folder's chats.json lists each chat's parts, of which those that end in .png are its files. It gets
answers.json, and logits.npz with a row for each token of each answer.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


@torch.no_grad()
def main(checkpoint, folder):
    processor = AutoProcessor.from_pretrained(checkpoint, backend="pil")
    model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)
    job, answers, logits = json.loads((folder / "chats.json").read_text()), [], []
    for parts in job["chats"]:
        content = [{"type": "image"} if p.endswith(".png") else {"type": "text", "text": p} for p in parts]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        pictures = [Image.open(folder / part) for part in parts if part.endswith(".png")]
        inputs = processor(text=text, images=[pictures], return_tensors="pt")
        options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        result = model.generate(**inputs, **options, max_new_tokens=job["max_tokens"])
        prompt = inputs["input_ids"][0].tolist()
        answers.append({"prompt": prompt, "ids": result.sequences[0, len(prompt) :].tolist()})
        logits.append(torch.cat(result.logits).numpy())
    (folder / "answers.json").write_text(json.dumps(answers))
    np.savez(folder / "logits.npz", *logits)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
