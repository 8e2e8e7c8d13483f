"""The decoders that we build, each described by how it differs from Llama.

The defaults are those of transformers, which leaves a setting out of some files when it has its default.
"""

from dataclasses import replace

from lastword.convert.architecture import Architecture, read_common, read_windows
from lastword.convert.layers.rope import read_rope, rope_section
from lastword.modelfiles.settings import Settings


def read_architecture(config: Settings) -> Architecture:
    return FAMILIES[config.choice("model_type", tuple(FAMILIES))](config)


def _llama(config: Settings) -> Architecture:
    config = config.with_defaults(max_position_embeddings=2048)
    bias = config.flag("attention_bias", False)
    return replace(_swiglu(config), qkv_bias=bias, output_bias=bias, mlp_bias=config.flag("mlp_bias", False))


def _mistral(config: Settings) -> Architecture:
    config = config.with_defaults(max_position_embeddings=131_072, num_key_value_heads=8, sliding_window=4096)
    model = _swiglu(config)
    return replace(model, windows=read_windows(config, ["sliding_window" in config] * model.layers))


def _qwen2(config: Settings) -> Architecture:
    return replace(_qwen(config), qkv_bias=True)


def _qwen3(config: Settings) -> Architecture:
    bias = config.flag("attention_bias", False)
    model = _qwen(config.with_defaults(head_dim=128))
    return replace(model, head_norms=True, qkv_bias=bias, output_bias=bias)


def _phi3(config: Settings) -> Architecture:
    config = config.with_defaults(
        max_position_embeddings=4096, original_max_position_embeddings=4096, rms_norm_eps=1e-5
    )
    config.choice("hidden_act", ("silu", "swish"), default="silu")
    rope = rope_section(config)
    if rope.text("rope_type", rope.text("type", "default")) in (
        "su",
        "yarn",
    ):  # the first releases' names for it
        rope = rope.with_values(rope_type="longrope")
    model = read_common(config, rope, partial_rotary=True)
    windows = read_windows(config, ["sliding_window" in config] * model.layers)
    return replace(model, fused_checkpoint=True, windows=windows)


def _gemma3_text(config: Settings) -> Architecture:
    config = config.with_defaults(
        vocab_size=262_208,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=131_072,
        rope_theta=1_000_000,
        sliding_window=4096,
        tie_word_embeddings=True,
    )
    config.choice("hidden_activation", ("gelu_pytorch_tanh",), default="gelu_pytorch_tanh")
    config.choice("use_bidirectional_attention", (False,), default=False)
    config.forbid("attn_logit_softcapping", "final_logit_softcapping")

    model = read_common(config, rope_section(config, "full_attention"))
    window_rope = config.section("rope_parameters").section("sliding_attention")
    window_rope = window_rope.with_defaults(rope_theta=config.number("rope_local_base_freq", 10_000))
    period, bias = config.count("sliding_window_pattern", 6), config.flag("attention_bias", False)
    return replace(
        model,
        windows=read_windows(config, [(layer + 1) % period > 0 for layer in range(model.layers)]),
        window_rope=read_rope(window_rope, config, model.head_size),
        score_scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
        qkv_bias=bias,
        output_bias=bias,
        head_norms=True,
        update_norms=True,
        gain_offset=1.0,
        embedding_scale=model.width**0.5,
        gelu_gate=True,
    )


def _gemma3(config: Settings) -> Architecture:
    """The larger Gemmas also see images. We build the language model alone."""
    return _gemma3_text(config.section("text_config"))


def _qwen(config: Settings) -> Architecture:
    config = config.with_defaults(max_position_embeddings=32_768, num_key_value_heads=32, sliding_window=4096)
    model = _swiglu(config)
    if not (config.flag("use_sliding_window", False) and "sliding_window" in config):
        return model
    first = config.count("max_window_layers", 28, least=0)
    return replace(model, windows=read_windows(config, [layer >= first for layer in range(model.layers)]))


def _swiglu(config: Settings) -> Architecture:
    config.choice("hidden_act", ("silu", "swish"), default="silu")
    return read_common(config, rope_section(config))


FAMILIES = {
    "llama": _llama,
    "mistral": _mistral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "phi3": _phi3,
    "gemma3_text": _gemma3_text,
    "gemma3": _gemma3,
}
