"""From a text's token states to its one vector, as sentence-transformers computes it."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from lastword.engine.embed.encoder import Floats

Stage = Callable[[Floats], Floats]


class Pooling(enum.Enum):
    """Under sentence-transformers' names."""

    CLS = "cls"
    MAX = "max"
    MEAN = "mean"
    MEAN_SQRT_LENGTH = "mean_sqrt_len_tokens"
    WEIGHTED_MEAN = "weightedmean"
    LAST_TOKEN = "lasttoken"

    def apply(self, states: Floats, skipped: int) -> Floats:
        """Takes [tokens, width] to [width], leaving out the first `skipped` tokens."""
        kept = states[skipped:]
        vector: Floats
        match self:
            case Pooling.CLS:
                vector = kept[0]
            case Pooling.MAX:
                vector = kept.max(axis=0)
            case Pooling.MEAN:
                vector = kept.mean(axis=0)
            case Pooling.MEAN_SQRT_LENGTH:
                vector = kept.sum(axis=0) / len(kept) ** 0.5
            case Pooling.WEIGHTED_MEAN:
                positions = np.arange(skipped + 1, len(states) + 1, dtype=np.float32)
                vector = np.average(kept, axis=0, weights=positions)
            case Pooling.LAST_TOKEN:
                vector = kept[-1]
        return vector


@dataclass(frozen=True, eq=False)
class Linear:
    weights: Floats
    """[outputs, inputs]."""
    bias: Floats

    def __call__(self, vector: Floats) -> Floats:
        # Unlike `@`, this wakes no BLAS threads, which would spin on the model's cores.
        product: Floats = np.einsum("oi,i->o", self.weights, vector)
        return product + self.bias


@dataclass(frozen=True)
class Head:
    poolings: tuple[Pooling, ...]
    """Their results are joined end to end."""
    stages: tuple[Stage, ...] = ()

    def apply(self, states: Floats, skipped: int = 0) -> Floats:
        vector = np.concatenate([pooling.apply(states, skipped) for pooling in self.poolings])
        for stage in self.stages:
            vector = stage(vector)
        return vector


def normalized(vector: Floats) -> Floats:
    length = float(np.sqrt(np.square(vector, dtype=np.float64).sum()))
    return vector / np.float32(max(length, 1e-12))


ACTIVATIONS: Mapping[str, Stage] = MappingProxyType(
    {
        "Identity": lambda x: x,
        "Tanh": np.tanh,
        "ReLU": lambda x: np.maximum(x, 0),
        "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    }
)
"""Under the names of torch's classes."""
