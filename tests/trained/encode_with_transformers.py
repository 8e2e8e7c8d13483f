"""Saves a model's last states for each text, and its masked-LM head's largest logits if it has that head."""

import json
import sys

import numpy as np
import torch
import transformers

job = json.load(sys.stdin)
auto = transformers.AutoModelForMaskedLM if job["masked"] else transformers.AutoModel
model, results = auto.from_pretrained(job["model"], dtype=torch.float32), []
with torch.no_grad():
    for ids in job["ids"]:
        [rows] = model(torch.tensor([ids]))[0]
        results.append((rows.amax(0, keepdim=True) if job["masked"] else rows).numpy())
np.savez(job["file"], *results)
