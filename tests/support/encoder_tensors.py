"""Random checkpoints for encoder_families.py. `make interop` holds their names to transformers'."""

import numpy as np
from safetensors.numpy import save_file

from tests.support.encoder_families import CONFIGS, LABELS, VOCABULARY, write_settings

W, MLP = 64, 128
SQUARE, UP, DOWN, NORM, OUT = (W, W), (MLP, W), (W, MLP), (W,), (len(LABELS), W)


def plain(shapes):
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def biased(shapes):
    return plain(shapes) | {f"{name}.bias": shape[:1] for name, shape in shapes.items()}


def under(prefix, shapes):
    return {f"{prefix}{name}": shape for name, shape in shapes.items()}


def layers(prefix, shapes, count=2):
    return {f"{prefix}.{index}.{name}": shape for index in range(count) for name, shape in shapes.items()}


def embeddings(**rows):
    return plain(
        {f"embeddings.{name}_embeddings": (n, W) for name, n in ({"word": VOCABULARY} | rows).items()}
    )


def masked_lm(dense, norm, decoder):
    return biased({dense: SQUARE, norm: NORM}) | {f"{decoder}.bias": (VOCABULARY,)}


def bert():
    layer = {f"attention.{name}": SQUARE for name in ("self.query", "self.key", "self.value", "output.dense")}
    layer |= {"attention.output.LayerNorm": NORM, "output.LayerNorm": NORM}
    layer |= {"intermediate.dense": UP, "output.dense": DOWN}
    body = embeddings(position=512, token_type=2) | layers("encoder.layer", biased(layer))
    head = ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions")
    pooler = biased({"bert.pooler.dense": SQUARE, "classifier": OUT})
    return "bert.", body | biased({"embeddings.LayerNorm": NORM}), pooler, masked_lm(*head)


def distilbert():
    layer = {f"attention.{name}_lin": SQUARE for name in ("q", "k", "v", "out")}
    layer |= {"sa_layer_norm": NORM, "ffn.lin1": UP, "ffn.lin2": DOWN, "output_layer_norm": NORM}
    body = embeddings(position=512) | layers("transformer.layer", biased(layer))
    pooler = biased({"pre_classifier": SQUARE, "classifier": OUT})
    head = masked_lm("vocab_transform", "vocab_layer_norm", "vocab_projector")
    return "distilbert.", body | biased({"embeddings.LayerNorm": NORM}), pooler, head


def mpnet():
    layer = {f"attention.attn.{name}": SQUARE for name in "qkvo"} | {"attention.LayerNorm": NORM}
    layer |= {"intermediate.dense": UP, "output.dense": DOWN, "output.LayerNorm": NORM}
    body = embeddings(position=514) | layers("encoder.layer", biased(layer))
    body |= biased({"embeddings.LayerNorm": NORM}) | plain({"encoder.relative_attention_bias": (32, 2)})
    pooler = biased({"classifier.dense": SQUARE, "classifier.out_proj": OUT})
    return "mpnet.", body, pooler, masked_lm("lm_head.dense", "lm_head.layer_norm", "lm_head")


def modernbert():
    layer = {"attn_norm": NORM, "attn.Wqkv": (3 * W, W), "attn.Wo": SQUARE}
    layer |= {"mlp_norm": NORM, "mlp.Wi": (2 * MLP, W), "mlp.Wo": DOWN}
    body = plain({"embeddings.tok_embeddings": (VOCABULARY, W), "embeddings.norm": NORM, "final_norm": NORM})
    body |= layers("layers", plain(layer), count=4)
    del body["layers.0.attn_norm.weight"]
    head = plain({"head.dense": SQUARE, "head.norm": NORM})
    return "model.", body, head | biased({"classifier": OUT}), head | {"decoder.bias": (VOCABULARY,)}


def gte():
    layer = {"attention.qkv_proj": (3 * W, W), "attention.o_proj": SQUARE, "mlp.down_proj": DOWN}
    layer = biased(layer | {"attn_ln": NORM, "mlp_ln": NORM}) | plain({"mlp.up_gate_proj": (2 * MLP, W)})
    body = embeddings(token_type=1) | biased({"embeddings.LayerNorm": NORM}) | layers("encoder.layer", layer)
    pooler = biased({"gte.pooler.dense": SQUARE, "classifier": OUT})
    return "gte.", body, pooler, masked_lm("lm_head.dense", "lm_head.norm", "lm_head.decoder")


def nomic():
    layer = {
        "attn.Wqkv": (3 * W, W),
        "attn.out_proj": SQUARE,
        "mlp.fc11": UP,
        "mlp.fc12": UP,
        "mlp.fc2": DOWN,
    }
    layer = plain(layer) | biased({"norm1": NORM, "norm2": NORM})
    body = embeddings(token_type=2) | biased({"emb_ln": NORM}) | layers("encoder.layers", layer)
    head = ("cls.predictions.transform.dense", "cls.predictions.transform.layer_norm", "cls.predictions")
    pooler = biased({"nomic_bert.pooler.dense": SQUARE, "classifier": OUT})
    return "nomic_bert.", body, pooler, masked_lm(*head)


def embeddinggemma():
    width = CONFIGS["embeddinggemma"]["hidden_size"]
    norms = ("input", "post_attention", "pre_feedforward", "post_feedforward")
    attention = {"q_proj": (96, width), "k_proj": (32, width), "v_proj": (32, width), "o_proj": (width, 96)}
    layer = under("self_attn.", attention | {"q_norm": (32,), "k_norm": (32,)})
    layer |= under("mlp.", {"gate_proj": (MLP, width), "up_proj": (MLP, width), "down_proj": (width, MLP)})
    layer |= {f"{name}_layernorm": (width,) for name in norms}
    return (
        "",
        plain({"embed_tokens": (VOCABULARY, width), "norm": (width,)} | layers("layers", layer)),
        {},
        {},
    )


# Each gives the prefix of its body under a head, the body, a classifier's tensors, and a masked LM's.
SHAPES = {
    "bert": bert,
    "distilbert": distilbert,
    "mpnet": mpnet,
    "modernbert": modernbert,
    "gte-multilingual": gte,
    "nomic": nomic,
    "embeddinggemma": embeddinggemma,
}


def shapes_of(family, head):
    prefix, body, classifier, vocabulary = SHAPES[family]()
    tagger = classifier if family == "modernbert" else biased({"classifier": OUT})
    heads = {"text": classifier, "token": tagger, "vocabulary": vocabulary}
    return body if head == "states" else under(prefix, body) | heads[head]


def write_encoder(folder, family, head="states", **settings):
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(len(shape) == 1 and name.endswith("weight"), 0.15, shape).astype(np.float32)
        for name, shape in shapes_of(family, head).items()
    }
    save_file(tensors, write_settings(folder, family, head, **settings) / "model.safetensors")
    return folder
