"""How many bits each matrix of a model's layers gets."""

import re

from lastword.convert.layers.linear import QKV

_MLP = re.compile(r"\blayers\.(\d+)\..*(gate|up|down)_proj$")


def bits_of(name: str, *, usual: int, layers: int) -> int:
    """Those whose errors cost most get two more.

    On SmolLM2, the MLPs of the first and last eighth of the layers make almost half of the divergence.
    """
    mlp = _MLP.search(name)
    is_outer_mlp = mlp is not None and min(int(mlp[1]), layers - 1 - int(mlp[1])) < round(layers / 8)
    return usual + 2 * (is_outer_mlp or (usual == 4 and name.endswith(QKV)))
