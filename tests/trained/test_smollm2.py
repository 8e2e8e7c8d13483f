"""How near SmolLM2's precisions are to fp32, on texts that no calibration saw. -s prints the figures."""

import numpy as np
import pytest

from tests.support.decoders import mean_kl, stock_logits
from tests.trained import kept
from tests.trained.texts import ids_of_texts, our_logits


class Judge:
    def __init__(self, size):
        self.size, self.hub_id = size, f"HuggingFaceTB/SmolLM2-{size}-Instruct"
        self.texts = ids_of_texts(kept.checkpoint(self.hub_id), 256)
        fp32 = kept.repository(self.hub_id, "fp32") / "model/1"
        self._exact = {text: stock_logits(fp32, ids) for text, ids in self.texts.items()}

    def divergences(self, name, logits):
        found = {text: mean_kl(exact, logits[text]) for text, exact in self._exact.items()}
        print(f"\nKL of {self.size} at {name}:", ", ".join(f"{text} {kl:.6f}" for text, kl in found.items()))
        return [*found.values()]

    def ours(self, precision, kernels):
        return self.divergences(precision, our_logits(self.hub_id, precision, self.texts, kernels))


@pytest.fixture(scope="module", params=["135M", "360M", "1.7B"])
def judge(request):
    return Judge(request.param)


def test_the_default_is_near_on_every_text(judge, kernels):
    assert max(judge.ours("int8", kernels)) <= (0.004 if judge.size == "135M" else 0.003)


def test_int6_is_nearly_as_near_as_q8_0(judge, kernels):
    theirs = judge.divergences("Q8_0", kept.logits_of_q8_0(judge.hub_id, judge.texts))
    assert np.mean(judge.ours("int6", kernels)) <= 1.2 * np.mean(theirs)
