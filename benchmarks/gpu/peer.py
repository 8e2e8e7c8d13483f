"""Times transformers or vLLM, in a Python that has it: peer NAME CHECKPOINT DEVICE WORKLOAD RESULTS_FILE"""

import importlib.metadata
import json
import sys
from pathlib import Path

from benchmarks.gpu.rates import TEMPERATURE, TOP_K, TOP_P, Generate, Workload

_SAMPLING = {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P}


def with_transformers(checkpoint: str, device: str, workload: Workload) -> Generate:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.bfloat16).to(device)

    def generate(prompts: list[list[int]], tokens: int) -> None:
        ids, lengths = (
            torch.tensor(prompts, device=device),
            {"min_new_tokens": tokens, "max_new_tokens": tokens},
        )
        answers = model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=True, pad_token_id=0, **lengths, **_SAMPLING
        )
        assert answers.cpu().shape == (len(prompts), ids.shape[1] + tokens)

    return generate


def with_vllm(checkpoint: str, device: str, workload: Workload) -> Generate:
    from vllm import LLM, SamplingParams

    context = workload.prompt_tokens + workload.answer_tokens + 1
    model = LLM(checkpoint, dtype="bfloat16", max_model_len=context, skip_tokenizer_init=True)

    def generate(prompts: list[list[int]], tokens: int) -> None:
        sampling = SamplingParams(max_tokens=tokens, ignore_eos=True, detokenize=False, **_SAMPLING)
        answers = model.generate([{"prompt_token_ids": ids} for ids in prompts], sampling, use_tqdm=False)
        assert [len(answer.outputs[0].token_ids) for answer in answers] == [tokens] * len(prompts)

    return generate


PEERS = {"transformers": with_transformers, "vllm": with_vllm}

if __name__ == "__main__":
    name, checkpoint, device, settings, results = sys.argv[1:]
    workload = Workload(**json.loads(settings))
    rates = workload.rates(PEERS[name](checkpoint, device, workload))
    Path(results).write_text(json.dumps([f"{name} {importlib.metadata.version(name)}, bf16", rates]))
