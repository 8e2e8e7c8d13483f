"""What steps cost on a CPU, and so how large they should be. CUDA has no figures of its own yet."""

import math

from lastword.engine.generate.decoder import StepCosts
from lastword.runtime.signature import Signature

STEP_TOKENS = 256
SHARED_STEP_TOKENS = 64
_QUERIES_PER_CACHED_BYTE = 3
_PROMPT_LOGITS = 6 << 20  # 24 MiB, and as much again for each of the few nodes that may follow the head


def step_costs(signature: Signature, weight_bytes: int) -> StepCosts:
    attention_bytes = _QUERIES_PER_CACHED_BYTE * signature.cache_bytes_per_token
    return StepCosts(
        step_tokens=STEP_TOKENS,
        shared_step_tokens=SHARED_STEP_TOKENS,
        fixed_cost=3,
        doubling_depth=weight_bytes / attention_bytes if weight_bytes else math.inf,
        dearest_token=4,
        prompt_rows=max(1, _PROMPT_LOGITS // signature.vocabulary),
        row_cost=1,
    )
