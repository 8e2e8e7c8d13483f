"""Heads whose files are wrong, and what decides a headless decoder's tasks and fingerprint."""

import shutil

import pytest

from lastword.convert.pull import pull
from lastword.core.errors import ModelError
from lastword.core.requests import Task
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.config import Config
from lastword.repository.embedding_settings import EmbeddingOverrides, read_embedding_settings
from lastword.repository.scan import likely_tasks
from tests.support import heads
from tests.support.encoders import write_json


def load(folder):
    return [model for model, _ in load_version(folder, Config().for_loading, Hardware("cpu", 1, None))]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"id2label": {"0": "a", "1": "b"}}, "must name the graph's 3 logits"),
        ({"id2label": {"1": "a", "2": "b", "3": "c"}}, "must name the graph's 3 logits"),
        ({"id2label": None}, "gives 3 logits, and .* has 2 labels"),
        ({"problem_type": "ranking"}, "problem_type"),
    ],
)
def test_a_classifiers_bad_config_is_named(tmp_path, settings, complaint):
    heads.write_classifier(tmp_path, **settings)
    with pytest.raises(ModelError, match=complaint):
        read_embedding_settings(tmp_path, EmbeddingOverrides(), width=3, output=EncoderOutput.TEXT_LOGITS)


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda to: heads.write_splade(to, pooling_strategy="sum"), "pooling_strategy"),
        (lambda to: heads.write_decoder_reranker(to, "{{ messages[0].content }}"), "the role document"),
        (lambda to: heads.write_decoder_reranker(to, "{{ raise_exception('users only') }}"), "users only"),
        (lambda to: heads.write_decoder_reranker(to, ""), "has no chat template"),
        (lambda to: heads.write_decoder_reranker(to, vocab_size=280), "true_token_id .* only 280 tokens"),
        (lambda to: heads.write_decoder_reranker(to, final_logit_softcapping=30), "final_logit_softcapping"),
    ],
)
def test_what_would_give_wrong_scores_is_refused(tmp_path, write, complaint):
    with pytest.raises(ModelError, match=complaint):
        load(pull(str(write(tmp_path / "source")), tmp_path / "model"))


@pytest.mark.parametrize("write", [heads.write_tagger, heads.write_splade, heads.write_decoder_embedder])
def test_a_versions_tasks_are_known_before_it_loads(tmp_path, write):
    version = pull(str(write(tmp_path / "source")), tmp_path / "model")
    assert likely_tasks(version, Config()) == {model.task for model in load(version)}


def test_a_rerankers_fingerprint_covers_its_template(tmp_path):
    version = pull(str(heads.write_decoder_reranker(tmp_path / "source")), tmp_path / "model")
    [before] = {model.fingerprint for model in load(version)}
    (version / "chat_template.jinja").write_text(heads.JUDGE_TEMPLATE + " now")
    assert load(version)[0].fingerprint != before


def test_a_decoder_that_an_earlier_release_stored_with_its_modules_still_generates(tmp_path):
    source = heads.write_decoder_reranker(tmp_path / "source")
    (source / "modules.json").unlink()
    version = pull(str(source), tmp_path / "model")
    [before] = load(version)
    shutil.copy(heads.write_decoder_embedder(tmp_path / "embedder") / "modules.json", version)
    write_json(version / "1_Pooling/config.json", {})
    [after] = load(version)
    assert (after.task, after.fingerprint) == (Task.GENERATE, before.fingerprint)
