"""What each precision costs the real model. With -s this prints the figures that the docs give."""

import pytest

from lastword.convert.pull import pull
from tests.support.decoders import load, logits_after, mean_kl, stock_logits
from tests.support.smollm import PROSE, SMOLLM


# int6 is calibrated as int4 is, which takes minutes, so it is left to tests/trained.
@pytest.mark.parametrize(("precision", "most_kl"), [("fp16", 1e-4), ("int8", 0.003), ("int4", 0.067)])
def test_stays_close_to_fp32(tmp_path, smollm_fp32, tokenizer, kernels, precision, most_kl):
    token_ids = tokenizer.encode(PROSE, add_special_tokens=True)[:512]
    folder = pull(SMOLLM, tmp_path / "smollm", precision=precision)
    logits = logits_after(load(folder, kernels).decoder, token_ids, range(1, 513))
    divergence = mean_kl(stock_logits(smollm_fp32, token_ids), logits)
    print(
        f"{precision}: mean KL {divergence:.6f}, {(folder / 'model.onnx.data').stat().st_size / 1e6:.0f} MB"
    )
    assert divergence <= most_kl
