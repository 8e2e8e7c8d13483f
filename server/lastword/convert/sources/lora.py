"""Finds the tensor of a checkpoint that each part of a LoRA adapter changes.

The result computes what PEFT's unmerged model does. So does PEFT's own merge, except that it changes a tied
embedding and head together where training changed only one.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from lastword.convert.sources.low_rank import FactorReader, Updated, of_expert, transposed
from lastword.convert.sources.tensors import Stored, Tensor, read_tensors
from lastword.core.errors import ModelError
from lastword.modelfiles.adapter_config import AdapterConfig

Parts = dict[str, Stored]
"""A layer's tensors, by what follows `lora_` in their names."""

_PART = re.compile(r"(?P<layer>.+)\.lora_(?P<part>(embedding_)?[AB]|B\.bias|magnitude_vector)(\.weight)?")
_PEFT_WRAPPERS = re.compile(r"^(base_model\.model\.)+|\.(base_layer|original_module|modules_to_save)\b")
# An adapter names a tensor as transformers held it in memory, and a checkpoint often otherwise.
_SPELLINGS = {
    r"^((model|language_model|bert|roberta)\.)+|\bvision_model\.": "",
    r"(?<=block_sparse_moe\.)input_linear\.weight$": "experts.gate_up_proj",
    r"(?<=block_sparse_moe\.)output_linear\.weight$": "experts.down_proj",
    r"(?<=block_sparse_moe\.)router\.layer\.": "router.",
}
_LAYER = re.compile(r"(?:layers|encoder\.layer)\.(\d{1,9})\.")
_EMBEDDING, _HEAD = "embed_tokens.weight", "lm_head.weight"
_ROW_PER_TOKEN = (_EMBEDDING, _HEAD, "embeddings.word_embeddings.weight")
# The stacks of experts, in the order in which PEFT wraps them, and their parts where each expert is apart.
_STACKS = {"gate_up_proj": ("gate_proj", "up_proj", "w1", "w3"), "down_proj": ("down_proj", "w2")}
_WRONG_BASE = "give the base that the adapter was trained on"


class Lora:
    def __init__(self, path: Path, config: AdapterConfig, *, inputs_first: bool) -> None:
        """`inputs_first` says that transformers holds the model's experts as [experts, inputs, outputs]."""
        self._path, self._config, self._inputs_first = path, config, inputs_first
        self._factors = FactorReader()
        self._tensors: dict[str, Tensor] = {}
        self._saved: list[Stored] = []
        self._layers: dict[str, Parts] = defaultdict(dict)
        for name, tensor in read_tensors(path).items():
            if match := _PART.fullmatch(name):
                self._layers[match["layer"]][match["part"]] = tensor
            else:
                self._saved.append(tensor)
        if not self._layers:
            raise ModelError(f"{path} holds no LoRA weights under the names that PEFT gives them")

    @property
    def vocabulary(self) -> int | None:
        """Tokens may have been added for training, and PEFT then saves the embedding."""
        tables = (saved for saved in self._saved if _key(saved.name) in _ROW_PER_TOKEN)
        return next((table.shape[0] for table in tables if table.shape), None)

    def merged(self, base: Mapping[str, Tensor], *, is_tied: bool) -> dict[str, Tensor]:
        """Checks every name and shape, and reads nothing."""
        names = {_HEAD: _HEAD} | {_key(name): name for name in base}
        self._tensors = {_key(name): tensor for name, tensor in base.items()}
        self._check_depth()
        self._put_saved(is_tied)
        stacks: dict[str, dict[str, Parts]] = defaultdict(dict)
        for layer, parts in self._layers.items():
            module, depth = _PEFT_WRAPPERS.sub("", layer), layer.count(".base_layer")
            targeted = [stack for stack in _STACKS if self._config.targets_parameter(f"{module}.{stack}")]
            if module.endswith(".experts") and depth < len(targeted):
                stacks[module][targeted[-1 - depth]] = parts
            else:
                self._update_layer(module, parts)
        for module, parts_by_stack in stacks.items():
            self._update_experts(module, parts_by_stack)
        return {names[key]: tensor for key, tensor in self._tensors.items()}

    def _check_depth(self) -> None:
        """An adapter for a model of the same width and fewer layers would fit in every other way."""
        endings = tuple(f".{module}.weight" for module in self._config.modules)
        expected = _layer_count(key for key in self._tensors if key.endswith(endings))
        if (found := _layer_count(map(_key, self._layers))) < expected:
            raise ModelError(
                f"{self._path} is for {found} layers, and the base has {expected}: {_WRONG_BASE}"
            )

    def _put_saved(self, is_tied: bool) -> None:
        """A tied embedding and head are one tensor, which a module's trained copy no longer shares."""
        if is_tied:
            self._tensors[_HEAD] = self._find(_EMBEDDING)
        originals: dict[str, Stored] = {}
        copies: dict[str, Stored] = {}
        for saved in self._saved:
            shape, key = self._find(saved.name).shape, _key(saved.name)
            self._check_shape(saved, (self.vocabulary or 0, *shape[1:]) if key in _ROW_PER_TOKEN else shape)
            is_copy = self._config.copies(saved.name) and ".original_module." not in saved.name
            (copies if is_copy else originals)[key] = saved
        if is_tied and (table := originals.get(_EMBEDDING) or originals.get(_HEAD)):
            self._tensors[_EMBEDDING] = self._tensors[_HEAD] = table
        self._tensors |= originals | copies

    def _update_layer(self, module: str, parts: Parts) -> None:
        config, name = self._config, f"{module}.weight"
        base, target = self._find(name), name if config.targets_parameter(name) else module
        rank, scale = config.rank_of(target), config.scale_of(target)
        rows, columns = base.shape[:1], base.shape[1:]
        if "embedding_A" in parts:
            if config.is_dora:
                raise config.settings.error("use_dora", "lastword does not implement that for an embedding")
            self._check_parts(module, parts, {"embedding_A": (rank, *rows), "embedding_B": (*columns, rank)})
            factors = self._factors.table(parts["embedding_A"], parts["embedding_B"])
        else:
            ones = (1,) * (len(columns) - 1)  # for the kernel of a convolution
            shapes = {"A": (rank, *columns), "B": (*rows, rank, *ones)}
            if config.is_dora:
                shapes["magnitude_vector"] = (1, *rows, *ones) if ones else rows
            if "B.bias" in parts:
                shapes["B.bias"] = rows
            self._check_parts(module, parts, shapes)
            factors = self._factors.linear(parts["A"], parts["B"])
        self._tensors[_key(name)] = Updated(base, factors, scale, parts.get("magnitude_vector"))
        if bias := parts.get("B.bias"):
            name = f"{module}.bias"
            self._tensors[_key(name)] = Updated(self._find(name), self._factors.bias(bias), scale)

    def _update_experts(self, module: str, stacks: dict[str, Parts]) -> None:
        inputs_first = self._has_inputs_first(module, stacks)
        for stack, parts in stacks.items():
            name, (experts, rows, columns) = f"{module}.{stack}", self._stack_shape(module, stack)
            inputs, outputs = (rows, columns) if inputs_first else (columns, rows)
            rank, scale = self._config.rank_of(name), self._config.scale_of(name)
            self._check_parts(name, parts, {"A": (experts * rank, inputs), "B": (outputs, rank * experts)})
            factors = self._factors.stack(parts["A"], parts["B"], rank)
            factors = transposed(factors) if inputs_first else factors
            if _key(name) in self._tensors:
                self._tensors[_key(name)] = Updated(self._find(name), factors, scale)
            for expert in range(experts):
                for index, key in enumerate(self._stored_apart(module, stack, expert)):
                    its_share = of_expert(factors, expert, first_row=index * self._tensors[key].shape[0])
                    self._tensors[key] = Updated(self._tensors[key], its_share, scale)

    def _has_inputs_first(self, module: str, stacks: dict[str, Parts]) -> bool:
        """Checkpoints differ in that, and so do releases of PEFT. Any matrix but a square shows it."""
        for stack, parts in stacks.items():
            _, rows, columns = self._stack_shape(module, stack)
            if rows != columns and "A" in parts:
                return parts["A"].shape[1:] == (rows,)
        return self._inputs_first

    def _stored_apart(self, module: str, stack: str, expert: int) -> list[str]:
        keys = (_key(f"{module}.{expert}.{part}.weight") for part in _STACKS[stack])
        return [key for key in keys if key in self._tensors]

    def _stack_shape(self, module: str, stack: str) -> tuple[int, ...]:
        if not (keys := self._stored_apart(module, stack, 0)):
            return self._find(f"{module}.{stack}").shape
        experts = next(index for index in itertools.count() if not self._stored_apart(module, stack, index))
        rows, columns = self._tensors[keys[0]].shape
        return experts, len(keys) * rows, columns

    def _find(self, name: str) -> Tensor:
        if (tensor := self._tensors.get(_key(name))) is None:
            raise ModelError(f"{self._path} changes {name}, which the base lacks: {_WRONG_BASE}")
        return tensor

    def _check_parts(self, module: str, parts: Parts, shapes: dict[str, tuple[int, ...]]) -> None:
        if missing := shapes.keys() - parts.keys():
            raise ModelError(f"{self._path} has no lora_{min(missing)} for {module}: save the adapter again")
        for part, tensor in parts.items():
            if part not in shapes:
                raise ModelError(f"{self._path} has {tensor.name}, for which its settings have no place")
            self._check_shape(tensor, shapes[part])

    def _check_shape(self, tensor: Stored, shape: tuple[int, ...]) -> None:
        if tensor.shape != shape:
            raise ModelError(
                f"{self._path} has {tensor.name} as {list(tensor.shape)}, "
                f"but its settings and the base imply {list(shape)}: {_WRONG_BASE}"
            )


def _layer_count(keys: Iterable[str]) -> int:
    return max((int(match[1]) + 1 for match in map(_LAYER.match, keys) if match), default=0)


def _key(name: str) -> str:
    """The same for a tensor in an adapter and in its base."""
    name = _PEFT_WRAPPERS.sub("", name)
    for pattern, replacement in _SPELLINGS.items():
        name = re.sub(pattern, replacement, name)
    return name
