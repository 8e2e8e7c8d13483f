"""`draft_model` on real graphs. The target is the draft model with more layers, which change little."""

import json
import shutil

import pytest

from lastword.convert.pull import pull
from tests.support.encoders import write_bert
from tests.support.families import TINY
from tests.support.invented import build_invented
from tests.support.scripted_server import write_config
from tests.support.server import Server, finish, refusal_of, wait_for
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint

SETTINGS = {"tie_word_embeddings": False, "max_position_embeddings": 512}
LENGTH = {"min_tokens": 60, "max_tokens": 60}
ASKED = {"prompt": "the cat", "sampling": {"temperature": 0}, **LENGTH}


def write_model(folder, layers, precision="int8", **settings):
    settings = SETTINGS | {"num_hidden_layers": layers} | settings
    tensors = llama_tensors(LLAMA | settings) | llama_tensors(LLAMA | SETTINGS | {"num_hidden_layers": 1})
    tensors["lm_head.weight"] *= 8  # so that the models are sure of themselves
    for name in tensors:
        if name.endswith(("o_proj.weight", "down_proj.weight")) and ".0." not in name:
            tensors[name] *= 0.01
    source = write_checkpoint(folder.with_name(f".{folder.name}"), tensors=tensors, **settings)
    return pull(str(source), folder, precision=precision)


def link(root, name, version, **parameters):
    """Adds a model that has another's files. It appears all at once."""
    write_config(root / ".new", **parameters)
    (root / ".new/1").symlink_to(version)
    (root / ".new").rename(root / name)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    versions = {
        name: write_model(folder / name, layers) for name, layers in {"large": 16, "small": 1}.items()
    }
    versions["encoder"] = pull(str(write_bert(folder / "bert")), folder / "encoder")
    versions["recurrent"] = build_invented(folder / "recurrent", TINY["lfm2"], "int8")
    for name in ("swapped", "damaged"):
        versions[name] = shutil.copytree(versions["small"], folder / name)
    (versions["damaged"] / "DIGESTS.sha256").write_text(f"{'0' * 64}  model.onnx.data")
    (versions["swapped"] / "DIGESTS.sha256").unlink()
    tokenizer = json.loads((versions["swapped"] / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["x"], ids["y"] = ids["y"], ids["x"]
    (versions["swapped"] / "tokenizer.json").write_text(json.dumps(tokenizer))
    return versions


@pytest.fixture(scope="module")
def root(tmp_path_factory, stored):
    root = tmp_path_factory.mktemp("drafts")
    for name, version in stored.items():
        link(root, name, version)
    link(root, "drafted", stored["large"], draft_model="small")
    link(root, "undrafted", stored["large"], draft_model="absent", speculation="off")
    return root


@pytest.fixture(scope="module")
def server(root):
    flags = "--model-control-mode", "explicit", "--load-model", "drafted", "--load-model", "undrafted"
    with Server("--model-repository", root, "--threads", 1, *flags) as server:
        yield server
        assert "Traceback" not in server.log
        assert "without one of its drafters" not in server.log


def accepted_share(server, model, call):
    """Of the tokens that `call` has the model generate."""

    def counts():
        names = "completion_tokens", "accepted_draft_tokens", "draft_tokens"
        return [server.metric(f"lastword_{name}_total", model=model) for name in names]

    before, answer = counts(), call()
    wait_for(lambda: counts()[0] > before[0])
    generated, accepted, drafted = (now - then for now, then in zip(counts(), before, strict=True))
    assert accepted <= drafted
    return answer, accepted / generated


@pytest.mark.parametrize(
    "fields",
    [
        {"sampling": {"temperature": 0, "repetition_penalty": 3}, "logprobs": 3},
        {"sampling": {"temperature": 1, "top_p": 0.9, "seed": 5}},
        {"sampling": {"temperature": 1, "seed": 6}, "regex": "([a-z][0-9]){50}"},
    ],
)
def test_a_draft_model_guesses_most_of_an_answer_and_changes_none_of_it(server, fields):
    plain = server.generate(model="undrafted", **ASKED | fields)
    answer, share = accepted_share(
        server, "drafted", lambda: server.generate(model="drafted", **ASKED | fields)
    )
    assert (answer.ids, answer.logprobs, answer.reason) == (plain.ids, plain.logprobs, plain.reason)
    assert share > 0.5


def test_an_answer_that_began_without_the_draft_model_resumes_with_it(server):
    fields = ASKED | {"sampling": {"temperature": 1, "seed": 1}, "regex": "[a-z]{200}"}
    whole = server.generate(model="undrafted", **fields)
    start = server.generate(model="undrafted", **fields | {"min_tokens": 9, "max_tokens": 9})
    resume = {
        "token_ids": start.ids,
        "text_byte_count": len(start.text),
        "fingerprint": start.started.fingerprint,
    }
    call = server.call(model="drafted", resume=resume, **fields)
    assert finish(call, ids=start.ids, text=start.text).ids == whole.ids


def test_two_models_may_name_each_other_and_the_one_that_cannot_gain_is_warned(server, root, stored):
    link(root, "goliath", stored["large"], draft_model="david")
    link(root, "david", stored["small"], draft_model="goliath")
    for name in ("goliath", "david"):
        server.ask("LoadModel", model=name)
    server.wait_for_log("INFO goliath drafts with david:1")
    server.wait_for_log("WARNING david drafts with goliath:1, .* will seldom run")
    assert server.generate(model="david", **ASKED).reason == "MAX_TOKENS"


def test_unloading_the_draft_models_own_entry_takes_nothing_from_the_target(server):
    server.ask("LoadModel", model="small")
    server.ask("UnloadModel", model="small")
    fields = ASKED | {"sampling": {"temperature": 1, "seed": 2}}
    assert accepted_share(server, "drafted", lambda: server.generate(model="drafted", **fields))[1] > 0.5


@pytest.mark.parametrize(
    ("target", "draft", "complaint"),
    [
        ("large", "absent", "has no model 'absent'"),
        ("large", "../small", "has no model '../small'"),
        ("large", "small:1", "give its folder's name, with no version"),
        ("large", "refused", "is this model itself"),
        (
            "large",
            "swapped",
            "swapped:1 cannot draft: it has another vocabulary, in which id 283 is 'y' and not 'x'",
        ),
        ("large", "damaged", "has changed since it was pulled"),
        ("large", "encoder", "it is an encoder"),
        ("large", "recurrent", "recurrent:1 cannot draft: it has recurrent layers"),
        ("recurrent", "small", "no use to this model, since it has recurrent layers"),
        ("encoder", "small", "no use to an encoder"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_at_load(server, root, stored, target, draft, complaint):
    shutil.rmtree(root / "refused", ignore_errors=True)
    link(root, "refused", stored[target], draft_model=draft)
    assert complaint in refusal_of(lambda: server.ask("LoadModel", model="refused")).message


def test_polling_follows_the_draft_model_from_its_build_to_its_removal(tmp_path, stored):
    link(tmp_path, "chat", stored["large"], draft_model="tiny")
    write_config(tmp_path / "tiny", source=stored["small"].parents[1] / ".small")
    flags = "--model-control-mode", "poll", "--repository-poll-secs", 0.05, "--threads", 1
    fields = ASKED | {"model": "chat", "sampling": {"temperature": 1, "seed": 3}}
    with Server("--model-repository", tmp_path, *flags) as server:
        first, share = accepted_share(server, "chat", lambda: server.generate(**fields))
        assert share > 0.5
        assert "failed to load" not in server.log
        assert [path.name for path in (tmp_path / "tiny").glob("[0-9]")] == ["1"]

        write_config(tmp_path / "tiny", context_length=8)
        server.wait_for_log("chat:1 is unloaded")
        answer, share = accepted_share(server, "chat", lambda: server.generate(**fields))
        assert share < 0.3
        assert (answer.ids, answer.started.fingerprint) == (first.ids, first.started.fingerprint)

        (tmp_path / "tiny").rename(tmp_path / ".gone")
        wait_for(lambda: "has no model 'tiny'" in server.models()["chat"].state_reason)
        assert server.generate(**fields).ids == first.ids
