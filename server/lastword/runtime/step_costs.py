"""What steps cost, and so how large they should be."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from lastword.engine.generate.decoder import StepCosts
from lastword.runtime.lowering.weights import PackedMatrix
from lastword.runtime.signature import Signature
from lastword.runtime.sparsity import DENSE, Sparsity

STEP_TOKENS = 256
SHARED_STEP_TOKENS = 64
_QUERIES_PER_CACHED_BYTE = 3
_PROMPT_LOGITS = 6 << 20  # 24 MiB, and as much again for each of the few nodes that may follow the head
_ROWS_PER_EXPERT = 16  # with fewer on average, the less popular experts' matmuls wait for memory
_MOST_GROWTH = 4
_SIZE_POWER = 0.9  # a small model spends more of its step between the matmuls

# The rows that two cores multiply in the time that they take to read 8-bit weights, by instruction set and
# by whether the arithmetic has 8 bits. More cores share the same memory, so for them these are too few.
_ROWS_PER_READ = {("avx512", True): 9, ("avx512", False): 6, ("portable", True): 1, ("portable", False): 1}
_USUAL_ROWS_PER_READ = 4

# Not measured: a GPU's matmuls need about so many rows to reach their speed, and to outlast their reading.
_GPU_STEP_TOKENS, _GPU_ROWS_PER_READ = 2048, 64
_GPU_PROMPT_LOGITS = 32 << 20


def rows_per_read(matrices: Sequence[PackedMatrix], instruction_set: str) -> float:
    def of(matrix: PackedMatrix) -> float:
        is_rotated, bits = bool(matrix.attributes["is_rotated"]), matrix.attributes["bits"]
        return _ROWS_PER_READ.get((instruction_set, is_rotated), _USUAL_ROWS_PER_READ) * bits / 8

    sizes = [math.prod(matrix.shape) for matrix in matrices]
    return statistics.fmean(map(of, matrices), sizes) if matrices else _USUAL_ROWS_PER_READ


def step_costs(
    signature: Signature, weight_bytes: int, sparsity: Sparsity = DENSE, rows: float = _USUAL_ROWS_PER_READ
) -> StepCosts:
    """`rows` is from `rows_per_read`."""
    fixed_cost = min(rows, 1.5) if sparsity.unread_share else rows  # a further row reads experts of its own
    attention_bytes = _QUERIES_PER_CACHED_BYTE * signature.cache_bytes_per_token
    token_bytes = weight_bytes * (1 - sparsity.unread_share)
    growth = min(math.ceil(_ROWS_PER_EXPERT * sparsity.experts_per_choice / STEP_TOKENS), _MOST_GROWTH)
    return StepCosts(
        step_tokens=growth * STEP_TOKENS,
        shared_step_tokens=growth * SHARED_STEP_TOKENS,
        fixed_cost=fixed_cost,
        token_work=math.pow(token_bytes, _SIZE_POWER) / fixed_cost,
        doubling_depth=token_bytes / attention_bytes if weight_bytes else math.inf,
        dearest_token=4,
        prompt_rows=max(1, _PROMPT_LOGITS // signature.vocabulary),
        row_cost=1,
    )


def gpu_step_costs(signature: Signature, weight_bytes: int, sparsity: Sparsity) -> StepCosts:
    return replace(
        step_costs(signature, weight_bytes, sparsity, _GPU_ROWS_PER_READ),
        step_tokens=_GPU_STEP_TOKENS,
        shared_step_tokens=_GPU_STEP_TOKENS // 2,
        prompt_rows=max(1, min(_GPU_STEP_TOKENS, _GPU_PROMPT_LOGITS // signature.vocabulary)),
    )
