"""What steps cost on a CPU, and so how large they should be. CUDA has no figures of its own yet."""

import math

from lastword.engine.generate.decoder import StepCosts
from lastword.runtime.signature import Signature
from lastword.runtime.sparsity import DENSE, Sparsity

STEP_TOKENS = 256
SHARED_STEP_TOKENS = 64
_QUERIES_PER_CACHED_BYTE = 3
_PROMPT_LOGITS = 6 << 20  # 24 MiB, and as much again for each of the few nodes that may follow the head
_ROWS_PER_EXPERT = 16  # with fewer on average, the less popular experts' matmuls wait for memory
_MOST_GROWTH = 4


def step_costs(signature: Signature, weight_bytes: int, sparsity: Sparsity = DENSE) -> StepCosts:
    attention_bytes = _QUERIES_PER_CACHED_BYTE * signature.cache_bytes_per_token
    token_bytes = weight_bytes * (1 - sparsity.unread_share)
    growth = min(math.ceil(_ROWS_PER_EXPERT * sparsity.experts_per_choice / STEP_TOKENS), _MOST_GROWTH)
    return StepCosts(
        step_tokens=growth * STEP_TOKENS,
        shared_step_tokens=growth * SHARED_STEP_TOKENS,
        fixed_cost=1.5 if sparsity.unread_share else 3,  # a further row reads some experts of its own
        doubling_depth=token_bytes / attention_bytes if weight_bytes else math.inf,
        dearest_token=4,
        prompt_rows=max(1, _PROMPT_LOGITS // signature.vocabulary),
        row_cost=1,
    )
