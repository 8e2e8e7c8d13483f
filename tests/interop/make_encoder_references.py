"""Saves tiny random models here, and prints what the originals give for them and for real ones."""

import json
import sys

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer, models

job = json.load(sys.stdin)
torch.manual_seed(0)
torch.set_num_threads(1)


def save_random(name, family, auto_class, **settings):
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=16,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=24,
        **settings,
    )
    model = auto_class.from_config(config).eval()
    for parameter in model.parameters():  # as initialised, biases are 0 and norms are 1
        torch.nn.init.normal_(parameter, std=0.4)
    model.save_pretrained(name)
    transformers.PreTrainedTokenizerFast(
        tokenizer_file="tokenizer.json", pad_token="<pad>", eos_token="</s>", bos_token="<s>"
    ).save_pretrained(name)
    return model


@torch.no_grad()
def tiny_outputs(family, activation):
    settings = {"hidden_act": activation, "num_labels": 1, "type_vocab_size": 2 if family == "bert" else 1}
    encoder = save_random(family, family, transformers.AutoModel, **settings)
    cross = save_random(
        f"{family}-cross", family, transformers.AutoModelForSequenceClassification, **settings
    )
    rows = [torch.tensor([ids]) for ids in job["ids"]]
    return {
        "states": [encoder(row).last_hidden_state[0].tolist() for row in rows],
        "logits": [cross(row).logits.item() for row in rows],
    }


def module_outputs():
    pooling = models.Pooling(32, pooling_mode=models.Pooling.POOLING_MODES, include_prompt=False)
    transformer = models.Transformer("bert", max_seq_length=12)
    stages = [transformer, pooling, models.Dense(6 * 32, 8), models.Normalize()]
    SentenceTransformer(modules=stages, prompts={"query": "query: "}, default_prompt_name="query").save(
        "modules"
    )
    return SentenceTransformer("modules").encode(job["words"]).tolist()


results = {family: tiny_outputs(family, activation) for family, activation in job["families"].items()}
results["modules"] = module_outputs()
for name in job["embedders"]:
    model = SentenceTransformer(name, model_kwargs={"dtype": torch.float32})
    results[name] = model.encode(job["texts"], batch_size=1).tolist()
reranker = CrossEncoder(job["reranker"])
results["scores"] = reranker.predict([(job["query"], text) for text in job["texts"]], batch_size=1).tolist()
reranker.save("reranker")
print(json.dumps(results))
