"""Saves random models with each kind of head here, and prints what the originals give for them and real ones.

The random ones have published configs and real tokenizers, with fewer and narrower layers.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from sentence_transformers.sparse_encoder.modules import SpladePooling

job = json.load(sys.stdin)
texts, query = job["texts"], job["query"]
torch.manual_seed(0)
torch.set_num_threads(1)

BERT, ROBERTA, XLM = "google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "DATE"]
# Qwen3-Embedding-0.6B's. The hub's cache lacks its tokenizer, so SmolLM2's stands in.
QWEN3 = {"head_dim": 128, "max_position_embeddings": 32768, "rope_theta": 1000000, "num_key_value_heads": 1}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE = """{%- macro said(role) -%}
{{ messages | selectattr("role", "eq", role) | map(attribute="content") | first }}
{%- endmacro -%}
<|im_start|>system
Say "yes" or "no".<|im_end|>
<|im_start|>user
<Instruct>: {{ said("system") }}
<Query>: {{ said("query") }}
<Document>: {{ said("document") }}<|im_end|>
{% if add_generation_prompt %}<|im_start|>assistant
<think>

</think>

{% endif %}"""
CHAT = "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"


def save_random(name, head, config, tokenizer):
    model = getattr(transformers, f"AutoModel{head}").from_config(config, dtype=torch.float32)
    for key, parameter in model.named_parameters():
        is_gain = "norm" in key.lower() and key.endswith("weight")
        torch.nn.init.normal_(parameter, mean=is_gain, std=0.15)
        if key == "cls.predictions.bias":
            parameter.data -= 3  # so that most words weigh nothing
    model.save_pretrained(name)
    tokenizer.save_pretrained(name)
    return name


def encoder(name, head, like, labels=(), **settings):
    settings |= {"id2label": dict(enumerate(labels))} if labels else {}
    config = transformers.AutoConfig.from_pretrained(like, **SMALL, **settings)
    return save_random(name, head, config, transformers.AutoTokenizer.from_pretrained(like))


def qwen3(name, head, template=None, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        SMOLLM, chat_template=template, model_max_length=300
    )
    config = transformers.Qwen3Config(vocab_size=len(tokenizer), **SMALL, **QWEN3, **settings)
    return save_random(name, head, config, tokenizer)


def labels(model, inputs=texts):
    return transformers.pipeline("text-classification", model, top_k=None)(inputs, truncation=True)


def spans(model):
    found = transformers.pipeline("token-classification", model, aggregation_strategy="first")(texts)
    return [[[s["entity_group"], s["start"], s["end"], float(s["score"])] for s in each] for each in found]


def sparse(name, activation, **options):
    masked = Transformer(encoder(name, "ForMaskedLM", BERT), transformer_task="fill-mask", max_seq_length=128)
    SparseEncoder(modules=[masked, SpladePooling("max", activation)], **options).save(name)
    vectors = SparseEncoder(name).encode(texts, batch_size=1, convert_to_sparse_tensor=False)
    return [dict(zip(row.nonzero()[:, 0].tolist(), row[row != 0].tolist(), strict=True)) for row in vectors]


def qwen3_embedding(name, inputs, template=None):
    """As the published ones are: they claim a head, and have neither one nor the prefix `model.`."""
    modules = [Transformer(qwen3(name, "", template)), Pooling(64, "lasttoken"), Normalize()]
    SentenceTransformer(modules=modules, prompts={"query": "Instruct: Find passages\nQuery:"}).save(name)
    config = json.loads((path := Path(name, "config.json")).read_text())
    path.write_text(json.dumps(config | {"architectures": ["Qwen3ForCausalLM"]}))
    return SentenceTransformer(name).encode(inputs, prompt_name="query", batch_size=1).tolist()


def qwen3_reranker(name, **settings):
    prompts = {"prompts": {"query": "Find passages"}, "default_prompt_name": "query"}
    model = CrossEncoder(qwen3(f"{name}-bare", "ForCausalLM", JUDGE, **settings), **prompts)
    model[0].processing_kwargs = {"chat_template": {"add_generation_prompt": True}}
    model.save(name)
    return CrossEncoder(name).predict([(query, text) for text in job["documents"]], batch_size=1).tolist()


classifier, tagger = "ForSequenceClassification", "ForTokenClassification"
multiple, pairs = "multi_label_classification", [{"text": text, "text_pair": query} for text in texts]
results = {
    "sst2": labels(job["sst2"]),
    "ner": spans(job["ner"]),
    "multi-label": labels(encoder("multi-label", classifier, ROBERTA, "abcde", problem_type=multiple)),
    "regression": labels(encoder("regression", classifier, BERT, "ab", problem_type="regression")),
    "one-label": labels(encoder("one-label", classifier, BERT, "a")),
    "entailment": labels(encoder("entailment", classifier, BERT, ["yes", "maybe", "no"]), pairs),
    "qwen3-guard": labels(qwen3("qwen3-guard", classifier, num_labels=3, pad_token_id=2), texts[1:]),
    "bert-tagger": spans(encoder("bert-tagger", tagger, BERT, TAGS)),
    "roberta-tagger": spans(encoder("roberta-tagger", tagger, ROBERTA, TAGS)),
    "xlm-tagger": spans(encoder("xlm-tagger", tagger, XLM, TAGS)),
    "splade": sparse("splade", "relu"),
    "splade-capped": sparse("splade-capped", "log1p_relu", max_active_dims=20),
    "qwen3-embedding": qwen3_embedding("qwen3-embedding", texts),
    "qwen3-templated": qwen3_embedding("qwen3-templated", job["documents"], CHAT),
    "qwen3-reranker": qwen3_reranker("qwen3-reranker"),
    "qwen3-reranker-tied": qwen3_reranker("qwen3-reranker-tied", tie_word_embeddings=True),
}
print(json.dumps(results))
