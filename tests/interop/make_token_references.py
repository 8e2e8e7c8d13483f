"""Writes what transformers, 4 or 5, makes of some texts under each tokenizer in this folder."""

import json
import sys
from pathlib import Path

import transformers

job = json.load(sys.stdin)
version = transformers.__version__[0]

for folder in map(Path, job["folders"]):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pair = tokenizer(*job["pair"])
    found = {
        "ids": [tokenizer(text).input_ids for text in job["texts"]],
        "pair": [pair.input_ids, pair.get("token_type_ids")],
    }
    found["decoded"] = tokenizer.batch_decode(found["ids"], clean_up_tokenization_spaces=False)
    if version == "4" and folder.name in job["spelt"]:  # 4 keeps the decoder that the file has
        anchor = tokenizer("the end", add_special_tokens=False).input_ids[-1]
        rows = [[anchor, token_id, anchor] for token_id in range(len(tokenizer))]
        found |= {"anchor": anchor, "spellings": tokenizer.backend_tokenizer.decode_batch(rows, False)}
    (folder / f"transformers{version}.out").write_text(json.dumps(found))
