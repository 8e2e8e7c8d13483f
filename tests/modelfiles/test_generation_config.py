import pytest

from lastword.convert.pull import pull
from lastword.core.errors import ModelError
from lastword.modelfiles.generation import read_generation_config
from lastword.modelfiles.model_config import read_context_length
from lastword.v1 import inference_pb2 as pb
from tests.support.encoders import write_json
from tests.support.scripted import script
from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import SCRIPTED, Server
from tests.support.smollm import APPLE, EOS, HELLO, WORLD
from tests.support.tiny import write_checkpoint
from tests.support.versions import loaded, pulled

FILES = {
    "plain": {},
    "suppressing": {"suppress_tokens": [WORLD, 10**6]},
    "bad_words": {"bad_words_ids": [[WORLD], [EOS]]},
    "beginning": {"begin_suppress_tokens": [HELLO]},
    "short": {"max_new_tokens": 2},
    "long": {"min_new_tokens": 6},
    "stopping": {"stop_strings": " world"},
    "beams": {"num_beams": 4, "no_repeat_ngram_size": 3, "length_penalty": 1.0, "penalty_alpha": 0},
}
SCRIPT = [HELLO, WORLD, HELLO, APPLE]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for name, content in (FILES | {"overruled": FILES["short"]}).items():
        write_scripted_version(root / name / "1", files={"generation_config.json": content})
    write_config(root / "overruled", default_max_tokens=1024)
    with Server("--model-repository", root, command=SCRIPTED) as server:
        yield server


def answer(server, model, **fields):
    greedy = pb.Sampling(temperature=0)
    return server.generate(model=model, prompt_token_ids=script(*SCRIPT, EOS), sampling=greedy, **fields)


@pytest.mark.parametrize("model", ["suppressing", "bad_words"])
def test_a_suppressed_token_is_never_drawn(server, model):
    drawn = answer(server, model, max_tokens=9).ids
    assert (drawn[0], WORLD in drawn) == (HELLO, False)


def test_a_token_may_be_suppressed_only_at_the_start(server):
    assert answer(server, "beginning", max_tokens=1).ids != [HELLO]


def test_lengths_and_stops_are_defaults(server):
    assert (answer(server, "short").ids, answer(server, "short", max_tokens=3).ids) == (
        SCRIPT[:2],
        SCRIPT[:3],
    )
    assert answer(server, "overruled").ids == answer(server, "plain").ids == SCRIPT
    assert len(answer(server, "long", max_tokens=6).ids) == 6
    assert (answer(server, "stopping").text, answer(server, "stopping", stop=["?"]).ids) == ("Hello", SCRIPT)


def test_a_length_that_is_set_holds_with_tools_too(server):
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": "clock"}]}
    assert len(server.generate(model="short", **request).ids) == 2


def test_only_what_is_honoured_changes_the_fingerprint(server):
    fingerprints = {name: model.fingerprint for name, model in server.models().items()}
    same = [name for name, fingerprint in fingerprints.items() if fingerprint == fingerprints["plain"]]
    assert sorted(same) == ["beams", "overruled", "plain"]


def test_a_way_of_decoding_that_we_lack_is_named_in_a_warning(server):
    [line] = [line for line in server.log.splitlines() if "does not use" in line]
    assert line.endswith(
        "beams/1/generation_config.json: lastword does not use num_beams, no_repeat_ngram_size"
    )


@pytest.mark.parametrize(
    ("content", "unused"),
    [
        ({"bad_words_ids": [[1, 2]]}, ("bad_words_ids of several tokens",)),
        (
            {"sequence_bias": [[[5], -1.0]], "forced_eos_token_id": 0},
            ("sequence_bias", "forced_eos_token_id"),
        ),
        ({"max_length": 50}, ("max_length",)),
        ({"max_length": 50, "max_new_tokens": 9}, ()),
        (
            {"max_length": 100, "min_length": 0, "num_beams": 1, "token_healing": False, "use_cache": False},
            (),
        ),
    ],
)
def test_which_settings_are_unused(tmp_path, content, unused):
    write_json(tmp_path / "generation_config.json", content)
    assert read_generation_config(tmp_path, 100).unused == unused


def test_older_models_keep_their_defaults_in_config_json(tmp_path):
    model = loaded(pulled(tmp_path / "model", temperature=0.5, suppress_tokens=[9]))
    assert (model.default_sampling.temperature, model.suppressed_ids) == (0.5, {9})


@pytest.mark.parametrize(
    "content",
    [
        *('{"top_p": 2}', '{"temperature": "hot"}', '{"top_k": 1.5}', '{"min_p": NaN}'),
        *('{"repetition_penalty": 0}', '{"suppress_tokens": ["a"]}', '{"max_new_tokens": 0}'),
    ],
)
def test_a_bad_default_fails_the_pull_and_names_the_source(tmp_path, content):
    source = write_checkpoint(tmp_path / "source")
    (source / "generation_config.json").write_text(content)
    with pytest.raises(
        ModelError, match=f"source/generation_config.json sets {content.split(chr(34))[1]} to"
    ):
        pull(str(source), tmp_path / "model")


def test_the_context_cannot_be_longer_than_the_models(tmp_path):
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 512}')
    assert [read_context_length(tmp_path, configured) for configured in (None, 100)] == [512, 100]
    with pytest.raises(ModelError, match="only 512 positions"):
        read_context_length(tmp_path, 513)
