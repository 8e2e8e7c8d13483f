"""Adds random weights to each folder here, as transformers saves them, and what it computes from them."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

CLASSES = {
    "states": transformers.AutoModel,
    "text": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "vocabulary": transformers.AutoModelForMaskedLM,
}
NOMIC = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
}


def config_of(published):
    """GTE and NomicBERT were published with code of their own, whose settings transformers does not read."""
    settings = {NOMIC.get(name, name): value for name, value in published.items() if name != "auto_map"}
    if settings["model_type"] == "new":
        factor, head_size = settings.pop("rope_scaling")["factor"], 32
        rope = {"rope_theta": settings.pop("rope_theta") * factor, "factor": factor ** (2 / head_size)}
        settings |= {"model_type": "gte", "rope_parameters": {"rope_type": "linear", **rope}}
    return transformers.AutoConfig.for_model(**settings)


def save_pickles(folder, state):
    """With every way in which a tensor may lie in its storage."""
    for index, (name, tensor) in enumerate(state.items()):
        if "layer" in name:
            views = (tensor.t().contiguous().t(), torch.cat([tensor, tensor])[len(tensor) :], tensor.double())
            state[name] = (*views, torch.nn.Parameter(tensor))[index % 4]
    state["embeddings.position_ids"] = torch.arange(9).expand(1, -1)
    torch.save(state, folder / "zip.bin")
    torch.save(state, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save({name: tensor.bfloat16() for name, tensor in state.items()}, folder / "bfloat16.bin")


@torch.no_grad()
def save(folder, head, texts):
    published = (folder / "config.json").read_text()
    model = CLASSES[head].from_config(config_of(json.loads(published))).eval()
    for name, parameter in model.named_parameters():  # as initialised, biases are 0 and norms are 1
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_gain), std=2 if "relative" in name else 0.15)
    model.save_pretrained(folder, max_shard_size="600KB")
    (folder / "config.json").replace(folder / "resaved.json")
    (folder / "config.json").write_text(published)

    if (model.config.model_type, head) == ("bert", "vocabulary"):  # whose decoder shares a storage
        save_pickles(folder, model.state_dict())

    results = []
    for ids, types in texts:
        has_types = getattr(model.config, "type_vocab_size", 0) > 1
        [rows] = model(
            torch.tensor([ids]), **({"token_type_ids": torch.tensor([types])} if has_types else {})
        )[0]
        results.append(np.atleast_2d(rows.amax(0) if head == "vocabulary" else rows))
    np.savez(folder / "expected.npz", *results)


torch.manual_seed(0)
torch.set_num_threads(1)
job = json.load(sys.stdin)
tokenizers = {name: transformers.AutoTokenizer.from_pretrained(name) for name in job["tokenizers"]}
ids = {name: tokenizer(job["words"]).input_ids for name, tokenizer in tokenizers.items()}
Path("token_ids.json").write_text(json.dumps(ids))
for folder, head in job["folders"].items():
    save(Path(folder), head, job["texts"])
