"""Gives llama.cpp's logits. Arguments: a GGUF file, lists of ids by name as JSON, and the .npz to write."""

import json
import sys

import numpy as np
from llama_cpp import Llama


def main(gguf, texts, output):
    # From 32 rows on, this build multiplies in float32 with BLAS, which no answer's tokens ever get.
    model = Llama(gguf, n_ctx=max(map(len, texts.values())), n_batch=16, logits_all=True, verbose=False)
    logits = {}
    for name, ids in texts.items():
        model.reset()
        model.eval(ids)
        logits[name] = model.scores[: len(ids)].copy()
    np.savez(output, **logits)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
