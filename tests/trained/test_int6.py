"""int6 beside llama.cpp's Q8_0, on texts that no calibration saw. With -s this prints the docs' figures."""

import numpy as np
import pytest

from tests.support.decoders import mean_kl, stock_logits
from tests.trained import kept
from tests.trained.texts import ids_of_texts, our_logits


@pytest.mark.parametrize("size", ["135M", "360M", "1.7B"])
def test_int6_is_nearly_as_close_to_fp32_as_q8_0(size, kernels):
    hub_id = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    texts = ids_of_texts(kept.checkpoint(hub_id), 256)
    fp32 = kept.repository(hub_id, "fp32") / "model/1"
    exact = {text: stock_logits(fp32, ids) for text, ids in texts.items()}

    def divergence(name, logits):
        found = {text: mean_kl(exact[text], logits[text]) for text in texts}
        print(f"\nKL of {size} at {name}:", ", ".join(f"{text} {kl:.6f}" for text, kl in found.items()))
        return np.mean([*found.values()])

    theirs = divergence("Q8_0", kept.logits_of_q8_0(hub_id, texts))
    assert divergence("int6", our_logits(hub_id, "int6", texts, kernels)) <= 1.2 * theirs
