"""How config.json says that a checkpoint's weights are stored."""

from lastword.modelfiles.settings import Settings

_REMEDY = "lastword reads only float, FP8 and MXFP4 weights: pull the unquantised checkpoint"


def check_stored_form(config: Settings) -> None:
    config.require("transformers_weights", "model.safetensors", "model.safetensors.index.json")
    for section in (config.section("text_config"), config):
        if "quantization_config" in section:
            _check_method(section)
        for name in ("quantization", "compression_config"):  # MLX's, and llm-compressor's older one
            if name in section:
                raise section.error(name, _REMEDY)


def read_fp8_block(config: Settings) -> tuple[int, int] | None:
    """The rows and columns of a weight that share a scale."""
    for section in (config, config.section("text_config")):
        if "weight_block_size" in (quantization := section.section("quantization_config")):
            rows, columns = quantization.numbers("weight_block_size", length=2)
            if type(rows) is not int or type(columns) is not int:
                raise quantization.error("weight_block_size", "must list whole numbers")
            return rows, columns
    return None


def _check_method(config: Settings) -> None:
    quantization = config.section("quantization_config")
    if "quant_method" not in quantization:
        raise config.error("quantization_config", _REMEDY)
    if quantization.text("quant_method") not in ("fp8", "mxfp4"):
        raise quantization.error("quant_method", _REMEDY)
    quantization.require("scale_fmt", "float")
    quantization.require("expert_dtype", "fp8")
    read_fp8_block(config)
