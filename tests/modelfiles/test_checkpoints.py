"""What config.json and the files beside the weights say of a model."""

import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.core.errors import ModelError
from lastword.modelfiles.digests import RECORD_FILE
from tests.support.encoders import bert_tensors, write_bert, write_json
from tests.support.pulling import complaint_about, graph_bytes
from tests.support.server import Server
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint
from tests.support.versions import loaded, pulled


def test_a_head_is_tied_only_if_it_is_the_embedding(tmp_path):
    tensors = llama_tensors(LLAMA)
    same = tensors["model.embed_tokens.weight"]
    other = same.copy()
    other[-1, -1] += 1

    def graph(name, head, **settings):
        return graph_bytes(pulled(tmp_path / name, tensors=tensors | head, **settings))

    assert graph("same", {"lm_head.weight": same}) == graph("none", {})
    head = {"lm_head.weight": other}
    assert graph("other", head) == graph("untied", head, tie_word_embeddings=False)


@pytest.mark.parametrize(
    ("write", "settings"),
    [
        (write_checkpoint, {"is_causal": False}),
        (write_checkpoint, {"is_causal": False, "model_type": "olmo"}),
        (write_checkpoint, {"per_layer_config": {"0": {"rms_norm_eps": 1}}}),
        (write_checkpoint, {"transformers_weights": "other.safetensors"}),
        (write_bert, {"is_causal": True}),
    ],
)
def test_a_setting_that_would_make_it_another_model_is_named(tmp_path, write, settings):
    assert f"sets {next(iter(settings))} to" in complaint_about(
        write(tmp_path / "source", **settings), tmp_path
    )


def test_a_stored_decoder_that_should_look_ahead_is_not_served(tmp_path):
    folder = pulled(tmp_path / "model")
    (folder / RECORD_FILE).unlink()
    write_json(folder / "config.json", LLAMA | {"is_causal": False})
    with pytest.raises(ModelError, match="is_causal"):
        loaded(folder)


def test_documents_that_a_sigmoid_scores_alike_are_ordered_by_logit(tmp_path):
    tensors = bert_tensors() | {"classifier.bias": np.float32([24])}
    pull(str(write_bert(tmp_path / ".source", tensors=tensors, cross=True)), tmp_path / "model")
    with Server("--model-repository", tmp_path) as server:
        scored, raw = (
            server.rerank(query="a", documents=list("bcdefghij"), raw_scores=is_raw).results
            for is_raw in (False, True)
        )
    logits = [result.score for result in raw]
    assert logits == sorted(set(logits), reverse=True)
    assert {result.score for result in scored} == {1}
    assert [result.index for result in scored] == [result.index for result in raw] != list(range(9))
