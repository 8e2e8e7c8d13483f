"""An encoder on OpenVINO, in this process. Usage: openvino_embedder.py HUB_ID GRAPH THREADS.

Each line that it reads is a job in JSON, and each that it writes is that job's seconds and vectors. It times
itself, so that the pipe costs it nothing.
"""

import functools
import json
import sys
import time
from pathlib import Path

import numpy as np
import openvino
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer


def read_json(hub_id: str, name: str) -> dict:
    return json.loads(Path(hf_hub_download(hub_id, name)).read_text())


class Embedder:
    def __init__(self, hub_id: str, graph: str, threads: str, streams: int, is_exact: bool) -> None:
        """Unless `is_exact`, OpenVINO picks its own arithmetic: bfloat16, where the CPU has it."""
        self._tokenizer = Tokenizer.from_file(hf_hub_download(hub_id, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(read_json(hub_id, "sentence_bert_config.json")["max_seq_length"])
        self._pooled = 1 if read_json(hub_id, "1_Pooling/config.json")["pooling_mode_cls_token"] else None
        config = {"INFERENCE_NUM_THREADS": int(threads), "NUM_STREAMS": str(streams)}
        if is_exact:
            config["INFERENCE_PRECISION_HINT"] = "f32"
        model = openvino.Core().compile_model(graph, "CPU", config)
        self._inputs = [port.any_name for port in model.inputs]
        self.arithmetic = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        # With a request to spare, no stream waits for Python.
        self._queue = openvino.AsyncInferQueue(model, streams + 1)
        self._queue.set_callback(lambda request, finish: finish(request.get_output_tensor().data))

    def embed(self, texts: list[str], batch_size: int) -> np.ndarray:
        """Batches are of texts of like length, so that little is padded."""
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
        sums = {}

        def pool(batch: list[int], states: np.ndarray) -> None:
            for index, rows in zip(batch, states, strict=True):
                sums[index] = rows[: self._pooled or len(ids[index])].sum(axis=0)

        for first in range(0, len(order), batch_size):
            batch = order[first : first + batch_size]
            inputs = padded([ids[index] for index in batch])
            self._queue.start_async(
                {name: inputs[name] for name in self._inputs}, functools.partial(pool, batch)
            )
        self._queue.wait_all()
        vectors = np.stack([sums[index] for index in range(len(ids))])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def padded(texts: list[list[int]]) -> dict[str, np.ndarray]:
    lengths = np.array([len(text) for text in texts])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(texts)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    load = functools.cache(functools.partial(Embedder, *sys.argv[1:]))
    for job in map(json.loads, sys.stdin):
        embedder, began = load(job["streams"], job["is_exact"]), time.monotonic()
        vectors = np.concatenate([embedder.embed(texts, job["batch_size"]) for texts in job["calls"]])
        reply = {"seconds": time.monotonic() - began, "arithmetic": embedder.arithmetic}
        print(json.dumps(reply | {"vectors": vectors.tolist()}), flush=True)


if __name__ == "__main__":
    main()
