import numpy as np
import onnx_ir as ir
import pytest

from tests.support.decoders import TOKENS, build, edit_graph, first, load, logits_after, stock_logits

ACTIVATIONS = [("Sigmoid", {}), ("Tanh", {}), ("Gelu", {}), ("Gelu", {"approximate": "tanh"})]


@pytest.mark.parametrize(("op_type", "attributes"), ACTIVATIONS)
def test_an_activation_that_stands_alone_keeps_a_decoder_reproducible(tmp_path, kernels, op_type, attributes):
    def activate_attention(graph):
        attended = first(graph, "GroupQueryAttention").outputs[0]
        [projection], activation = attended.consumers(), ir.node(op_type, [attended], attributes)
        projection.prepend(activation)
        projection.replace_input_with(0, activation.outputs[0])

    folder = build(tmp_path, "fp16")
    edit_graph(folder, activate_attention)
    loaded, expected = load(folder, kernels), stock_logits(folder, TOKENS)
    assert (loaded.why_plain, loaded.reproducible) == (None, True)
    logits = logits_after(loaded.decoder, TOKENS, range(1, 51))
    np.testing.assert_allclose(logits, expected, atol=1e-2 * expected.std())
