"""lm-evaluation-harness's own client scores a small task here, and transformers scores the same texts."""

import json
import math
import os
import sys

import pytest

from tests.interop.tools import run, torch_python, venv
from tests.support.gateway import Gateway
from tests.support.server import LASTWORD
from tests.support.smollm import PROSE, SMOLLM

CHAT = "<|im_start|>user\nIs ice cold? Say yes or no.<|im_end|>\n<|im_start|>assistant\nIs ice cold?"
QUESTIONS = [
    {"question": "The capital of France is the city of", "choices": ["Paris", "Buenos Aires"], "answer": 0},
    {"question": "Bees live in a hive and make", "choices": ["steel.", "honey.", "\N{OWL}"], "answer": 1},
    {"question": "One, two, three, four,", "choices": ["five, six", "naïve café"], "answer": 0},
    # The model would end its turn after these, and the harness takes it that one more token always comes.
    {"question": CHAT, "choices": ["Yes.", "No."], "answer": 0},
]
TEXTS = [{"text": PROSE[:500]}, {"text": "Zoë saw an \N{OWL} by the river."}]
TASKS = {
    "choices": (
        QUESTIONS,
        {
            "output_type": "multiple_choice",
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": "answer",
            "metric_list": [{"metric": "acc"}],
        },
    ),
    "texts": (
        TEXTS,
        {
            "output_type": "loglikelihood_rolling",
            "doc_to_text": "",
            "doc_to_target": "text",
            "metric_list": [{"metric": "byte_perplexity"}],
        },
    ),
}

# For each pair of a context and a continuation: its log-likelihood, whether it is the greedy one, and
# whether an EOS would follow. With no context, a text follows the BOS.
ORIGINAL = """
import json, sys, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
results = []
for context, continuation in json.load(sys.stdin):
    context = context or tokenizer.bos_token
    start, ids = len(tokenizer.encode(context)), torch.tensor(tokenizer.encode(context + continuation))
    with torch.no_grad():
        rows = model(ids[None]).logits[0, start - 1 :].log_softmax(-1)
    likeliest, wanted = rows.argmax(-1).tolist(), ids[start:].tolist()
    total = sum(row[token].item() for row, token in zip(rows, wanted))
    results.append([total, likeliest[:-1] == wanted, likeliest[-1] == tokenizer.eos_token_id])
print(json.dumps(results))
"""


def original(pairs):
    return json.loads(run(torch_python(), "-c", ORIGINAL, SMOLLM, input=json.dumps(pairs)))


def evaluate(folder, url):
    for name, (documents, task) in TASKS.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, documents)))
        data = {"data_files": {"test": f"{name}.jsonl"}}
        source = {"task": name, "dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
        (folder / f"{name}.yaml").write_text(json.dumps(source | task))
    # It uses transformers only to tokenize, and so needs no torch.
    harness = venv("lm-eval", "lm-eval[api]==0.4.13", "transformers~=5.27.0") / "bin/lm_eval"
    client = f"model=smollm,base_url={url}/v1/completions,tokenizer={SMOLLM},tokenizer_backend=huggingface"
    flags = ("--model", "local-completions", "--model_args", client, "--batch_size", 4, "--log_samples")
    tasks = ("--include_path", ".", "--tasks", ",".join(TASKS), "--output_path", "out")
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache"), "HF_DATASETS_OFFLINE": "1"}
    print(run(harness, *flags, *tasks, cwd=folder, env=environment), file=sys.stderr)


def responses(folder, task):
    [path] = folder.glob(f"out/*/samples_{task}_*.jsonl")
    samples = sorted(map(json.loads, path.read_text().splitlines()), key=lambda sample: sample["doc_id"])
    return [response for sample in samples for response in sample["filtered_resps"]]


def test_the_harness_gets_transformers_likelihoods(smollm_fp32, tmp_path):
    with Gateway(smollm_fp32.parents[1], command=LASTWORD) as gateway:
        evaluate(tmp_path, gateway.url)
    pairs = [(each["question"], f" {choice}") for each in QUESTIONS for choice in each["choices"]]
    expected = original([*pairs, *(("", each["text"]) for each in TEXTS)])
    totals, are_greedy, would_end = zip(*expected[: len(pairs)], strict=True)
    assert any(would_end)
    assert set(are_greedy) == {False, True}

    ours = responses(tmp_path, "choices")
    assert [float(total) for total, _ in ours] == pytest.approx(totals, abs=0.02)
    assert [str(is_greedy) for _, is_greedy in ours] == list(map(str, are_greedy))

    totals = [total for total, *_ in expected[len(pairs) :]]
    assert list(map(float, responses(tmp_path, "texts"))) == pytest.approx(totals, rel=1e-3)
    [path] = tmp_path.glob("out/*/results_*.json")
    perplexity = json.loads(path.read_text())["results"]["texts"]["byte_perplexity,none"]
    byte_count = sum(len(each["text"].encode()) for each in TEXTS)
    assert perplexity == pytest.approx(math.exp(-sum(totals) / byte_count), rel=1e-3)
