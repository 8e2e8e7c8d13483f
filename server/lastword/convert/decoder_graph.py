"""Writes a decoder in the form that ONNX Runtime's own tools use, so that they can run it too.

Inputs: `input_ids` [batch, new], `attention_mask` [batch, past + new], and `past_key_values.N.key` and
`.value` [batch, kv_heads, past, head_size]. Outputs: `logits` [batch, new, vocabulary] and `present.N.*`.
"""

import re
from collections.abc import Iterable

import onnx_ir as ir

from lastword.convert.blocks import Blocks
from lastword.convert.layers.attention import Attention
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.core.errors import ModelError

# A model that was saved without its head, or with an image encoder, has its layers under another prefix.
_BODY = re.compile(r"^(model\.|language_model\.)*(?=embed_tokens\.|layers\.|norm\.)")
# These repeat other values, or serve only images.
_UNNEEDED = re.compile(r"lm_head\.weight$|rotary_emb\.inv_freq$|\b(vision_tower|multi_modal_projector)\.")


def write_decoder(blocks: Blocks, layers: Iterable[int]) -> None:
    """`layers` counts through the model's layers, and may show progress as it does."""
    graph, model = blocks.graph, blocks.model
    blocks.checkpoint.rename(lambda name: _BODY.sub("model.", name).removeprefix("language_model."))
    ids = graph.input("input_ids", ir.DataType.INT64, ("batch_size", "sequence_length"))
    mask = graph.input("attention_mask", ir.DataType.INT64, ("batch_size", "total_sequence_length"))
    attention = Attention(blocks, mask)

    embedding = blocks.vocabulary_matrix("model.embed_tokens", is_table=True)
    stream, update = embedding.look_up("model.embed_tokens", ids), None
    if model.embedding_scale != 1:
        scale = graph.constant("embedding_scale", model.embedding_scale)
        stream = graph.op("model.embed_tokens/scaled", "Mul", stream, scale)
    for layer in layers:
        stream, update = _layer(blocks, attention, layer, stream, update)
    _, normed = blocks.add_and_norm("model.norm", stream, update)

    is_tied = model.tied_head and not blocks.checkpoint.has_own_head()
    head = embedding if is_tied else blocks.vocabulary_matrix("lm_head", is_table=False)
    graph.output(
        head.multiply("lm_head", normed), "logits", ("batch_size", "sequence_length", model.vocabulary)
    )
    _check_all_weights_used(blocks.checkpoint)


def _layer(
    blocks: Blocks, attention: Attention, layer: int, stream: ir.Value, update: ir.Value | None
) -> tuple[ir.Value, ir.Value]:
    """Takes and gives the residual stream, and an update that the next norm will add to it."""
    name = f"model.layers.{layer}"
    stream, normed = blocks.add_and_norm(f"{name}.input_layernorm", stream, update)
    update = attention.write(f"{name}.self_attn", layer, normed)
    if not blocks.model.update_norms:
        stream, normed = blocks.add_and_norm(f"{name}.post_attention_layernorm", stream, update)
        return stream, blocks.mlp(f"{name}.mlp", normed)
    update = blocks.norm(f"{name}.post_attention_layernorm", update)
    stream, normed = blocks.add_and_norm(f"{name}.pre_feedforward_layernorm", stream, update)
    return stream, blocks.norm(f"{name}.post_feedforward_layernorm", blocks.mlp(f"{name}.mlp", normed))


def _check_all_weights_used(checkpoint: Checkpoint) -> None:
    """A leftover means that we left out a part of the model."""
    if left := sorted(name for name in checkpoint.unread if not _UNNEEDED.search(name)):
        raise ModelError(f"the checkpoint has {left[0]}, for which its config.json has no place")
