"""Runs a checkpoint on transformers, in float32. Arguments: its folder, a job as JSON, and a folder to fill.

The job's `texts` are lists of ids, and give logits.npz. Its `chats` give answers.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def widen_each_layer_as_it_runs(model):
    """Halves the memory, and changes no result, since the checkpoint is in bfloat16."""

    def cast_to(dtype):
        def hook(layer, *_):
            layer.to(dtype)

        return hook

    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        module.float()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(cast_to(torch.float32))
        layer.register_forward_hook(cast_to(torch.bfloat16))


def answer(model, tokenizer, messages, max_tokens):
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)[0, len(prompt) :].tolist()
    return {"prompt": prompt, "ids": ids, "text": tokenizer.decode(ids, skip_special_tokens=True)}


@torch.no_grad()
def main(checkpoint, job, output):
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.bfloat16)
    if "chats" in job:
        tokenizer, model = AutoTokenizer.from_pretrained(checkpoint), model.float()
        answers = [answer(model, tokenizer, chat, job["max_tokens"]) for chat in job["chats"]]
        (output / "answers.json").write_text(json.dumps(answers))
    else:
        widen_each_layer_as_it_runs(model)
    logits = {name: model(torch.tensor([ids])).logits[0].numpy() for name, ids in job["texts"].items()}
    np.savez(output / "logits.npz", **logits)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3]))
