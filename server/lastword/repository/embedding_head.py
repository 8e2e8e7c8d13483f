"""What follows the graph: sentence-transformers' Pooling, Dense and Normalize, or SpladePooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lastword.core.errors import ModelError, quoted
from lastword.core.requests import Task
from lastword.engine.embed.heads import ACTIVATIONS, AnyHead, Head, Linear, Pooling, Stage, normalized
from lastword.engine.embed.sparse import SparseHead
from lastword.modelfiles.modules import MODULES_FILE, Module, read_modules
from lastword.modelfiles.settings import Settings

# In the order in which sentence-transformers joins their results.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": Pooling.CLS,
    "pooling_mode_max_tokens": Pooling.MAX,
    "pooling_mode_mean_tokens": Pooling.MEAN,
    "pooling_mode_mean_sqrt_len_tokens": Pooling.MEAN_SQRT_LENGTH,
    "pooling_mode_weightedmean_tokens": Pooling.WEIGHTED_MEAN,
    "pooling_mode_lasttoken": Pooling.LAST_TOKEN,
}


@dataclass(frozen=True)
class DeclaredHead:
    head: AnyHead
    dimensions: int
    tasks: tuple[Task, ...] = (Task.EMBED,)
    pooling: str = ""
    normalize: bool = False
    """A last Normalize is left out of `head`, since each request can choose."""
    pools_prompts: bool = True
    score_activation: Stage = ACTIVATIONS["Identity"]
    """Left out of `head` too, since a sigmoid makes all large logits one score."""
    labels: tuple[str, ...] = ()
    label_activation: Stage = ACTIVATIONS["Identity"]


def modules_after_graph(folder: Path) -> list[Module]:
    if not (path := folder / MODULES_FILE).exists():
        return []
    modules = read_modules(path)
    if modules[:1] not in ([Module("Transformer", ".")], [Module("MLMTransformer", ".")]):
        found = f"the module {modules[0].kind} in {modules[0].folder}" if modules else "nothing"
        raise ModelError(f"{path} starts with {found}, and lastword needs a Transformer in the top folder")
    return modules[1:]


def read_embedding_head(folder: Path, width: int, pooling: str | None) -> DeclaredHead:
    """With no files the head is a plain mean, as in sentence-transformers."""
    modules = modules_after_graph(folder)
    poolings: tuple[Pooling, ...] = (Pooling.MEAN,)
    pools_prompts = True
    if modules and modules[0].kind == "Pooling":
        file = _config_of(folder, modules.pop(0))
        poolings, pools_prompts = _read_poolings(file), file.flag("include_prompt", True)
    if pooling:
        poolings = (_parse_pooling(pooling, "config.pbtxt"),)
    if normalize := bool(modules and modules[-1].kind == "Normalize"):
        modules.pop()
    stages, dimensions = _read_stages(folder, modules, width * len(poolings))
    names = ",".join("last" if each is Pooling.LAST_TOKEN else each.value for each in poolings)
    return DeclaredHead(
        Head(poolings, stages), dimensions, pooling=names, normalize=normalize, pools_prompts=pools_prompts
    )


def read_sparse_head(folder: Path, vocabulary: int) -> DeclaredHead:
    modules = modules_after_graph(folder)
    if [module.kind for module in modules] != ["SpladePooling"]:
        raise ModelError(f"{folder / MODULES_FILE} must list a Transformer and then only a SpladePooling")
    file = _config_of(folder, modules[0])
    file.require("pooling_strategy", "max")
    activation = file.choice("activation_function", ("relu", "log1p_relu"), "relu")
    most = Settings.read(folder / "config_sentence_transformers.json").optional_count("max_active_dims")
    return DeclaredHead(SparseHead(1 if activation == "relu" else 2, most), vocabulary, pooling="splade")


def _config_of(folder: Path, module: Module) -> Settings:
    if not (path := folder / module.folder / "config.json").exists():
        raise ModelError(f"{path} is missing, and the {module.kind} module needs it: copy the whole model")
    return Settings.read(path)


def _read_poolings(file: Settings) -> tuple[Pooling, ...]:
    if names := file.texts("pooling_mode"):
        return tuple(_parse_pooling(name, file.origin) for name in names)
    return tuple(mode for flag, mode in _POOLING_FLAGS.items() if file.flag(flag, False)) or (Pooling.MEAN,)


def _parse_pooling(name: str, origin: Path | str) -> Pooling:
    try:
        return Pooling.LAST_TOKEN if name in ("last", "last_token", "last-token") else Pooling(name)
    except ValueError:
        known = ", ".join(pooling.value for pooling in Pooling)
        raise ModelError(f"{origin} asks for the pooling {quoted(name)}: choose one of {known}") from None


def _read_stages(folder: Path, modules: Sequence[Module], size: int) -> tuple[tuple[Stage, ...], int]:
    """Takes the size of the pooled vector, and also gives that of the last stage's."""
    stages: list[Stage] = []
    for module in modules:
        if module.kind == "Dense":
            linear, activation = _read_dense(folder / module.folder, _config_of(folder, module), size)
            stages += (linear, activation)
            size = len(linear.bias)
        elif module.kind == "Normalize":
            stages.append(normalized)
        elif module.kind != "Dropout":  # which acts only in training
            raise unimplemented(folder, module)
    return tuple(stages), size


def _read_dense(folder: Path, file: Settings, inputs: int) -> tuple[Linear, Stage]:
    file.require("module_input_name", "sentence_embedding")
    file.require("module_output_name", "sentence_embedding")
    file.require("use_residual", False)
    if file.count("in_features", inputs) != inputs:
        raise file.error("in_features", f"this Dense module is given {inputs} values")
    if not (folder / "model.safetensors").exists():
        raise ModelError(
            f"the Dense module in {folder} has no model.safetensors: "
            "load and save the model with a current sentence-transformers"
        )
    from lastword.convert.sources import Folder  # only now, since few models need safetensors
    from lastword.convert.sources.checkpoint import Checkpoint

    checkpoint, outputs = Checkpoint(Folder(folder)), file.count("out_features")
    weights = checkpoint.read("linear.weight", outputs, inputs)
    bias = (
        checkpoint.read("linear.bias", outputs) if file.flag("bias", True) else np.zeros(outputs, np.float32)
    )
    return Linear(weights, bias), activation_named(
        file.text("activation_function", "torch.nn.Tanh"), file.origin
    )


def activation_named(class_path: str, origin: Path | str) -> Stage:
    name = class_path.rpartition(".")[2]
    if not class_path.startswith("torch.") or name not in ACTIVATIONS:
        known = ", ".join(ACTIVATIONS)
        raise ModelError(
            f"{origin} asks for {quoted(class_path)}, and lastword implements only torch's {known}"
        )
    return ACTIVATIONS[name]


def unimplemented(folder: Path, module: Module) -> ModelError:
    return ModelError(
        f"{folder / MODULES_FILE} has a {module.kind} module where lastword implements none: "
        "an embedding model may have Pooling, then Dense and Normalize"
    )
