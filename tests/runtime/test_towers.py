"""Prompts with images, through a real engine, tower and decoder."""

import dataclasses
import functools
import json
import weakref

import numpy as np
import pytest

from lastword.core.endings import StopReason
from lastword.core.errors import ModelError
from lastword.core.events import Admitted, Ended, Token
from lastword.engine.generate import tower as engine_tower
from lastword.engine.generate.model_drafter import ModelDrafter
from lastword.modelfiles.tower_config import read_tower_config
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from lastword.runtime.vision import tower as runtime_tower
from tests.support.decoders import assert_near, assert_same_bits, load, of, run_to_end, step
from tests.support.towers import CONTEXT, Watched, build_seeing, noise, request_of, text

KINDS = ("idefics3", "gemma3", "qwen3_vl", "qwen3_5")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda name: build_seeing(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="module")
def loaded(folder_of, kernels):
    return functools.cache(lambda name: load(folder_of(name), kernels, threads=1, sees=True))


def answer(request, events):
    return [token.token_id for token in of(request, Token, events)]


def asking(name, seed=0, **settings):
    """About two pictures. Neither starts or ends with a block."""
    parts = text(0, 3), noise(name, seed + 1), text(0, 2), noise(name, seed + 2, (16, 56)), text(seed, 9)
    return request_of(*parts, **settings)


def alone(loaded, request):
    """Its answer, and the logits of each of that answer's tokens."""
    model = Watched(loaded)
    return answer(request, run_to_end(model.engine, request)), model.logits[request]


def assert_as_alone(loaded, request, model, events):
    tokens, logits = alone(loaded, request)
    assert answer(request, events) == tokens
    assert_same_bits([model.logits[request][position] for position in logits], [*logits.values()])


def pieces_left(model):
    return sum(encoding.pieces_left for encoding in model.encodings)


@pytest.mark.parametrize("name", KINDS)
def test_an_answer_has_the_same_bits_in_any_company_and_any_chunks(loaded, name):
    model = Watched(loaded(name), step_tokens=7, shared_step_tokens=5)
    requests = [request_of(text(9, 4), max_tokens=60), *(asking(name, seed) for seed in (0, 1, 5))]
    events = run_to_end(model.engine, *requests)
    for request in requests:
        assert_as_alone(loaded(name), request, model, events)


@pytest.mark.parametrize("name", KINDS)
def test_text_has_the_same_bits_with_a_tower_as_without(loaded, folder_of, kernels, name):
    blind = load(folder_of(name), kernels, threads=1)
    assert blind.tower is None
    request, both = request_of(text(0, 40)), loaded(name)
    _, logits = alone(dataclasses.replace(blind, tower=both.tower), request)
    assert_same_bits([*alone(both, request)[1].values()], [*logits.values()])


def test_a_model_that_sees_can_also_embed(folder_of, kernels):
    blind, seeing = (load(folder_of("qwen3_vl"), kernels, hidden_states=True, sees=s) for s in (False, True))
    texts = [text(0, 20), text(1, 20)]
    assert_same_bits(seeing.encoder.run(texts), blind.encoder.run(texts))


def test_the_plain_decoder_takes_text_alone(folder_of):
    loaded = load(folder_of("idefics3"), None, sees=True)
    assert (loaded.kernels, loaded.tower) == ("plain", None)


@pytest.mark.parametrize("name", KINDS)
def test_a_second_question_runs_no_tower(loaded, name):
    model, picture = Watched(loaded(name)), noise(name, 1, (64, 48))
    first, second, elsewhere = (
        request_of(text(before, 3), picture, text(after, 70)) for before, after in [(0, 1), (0, 2), (3, 2)]
    )
    run_to_end(model.engine, first)
    for request in (second, elsewhere):
        assert_as_alone(loaded(name), request, model, events := run_to_end(model.engine, request))
        [admitted] = of(request, Admitted, events)
        assert admitted.cached_token_count == (first.images[0].end // 16 * 16 if request is second else 0)
    assert len(model.encodings) == 1


def test_a_cached_prefix_needs_no_embeddings(loaded, monkeypatch):
    monkeypatch.setattr(engine_tower, "_BYTES_KEPT", 0)
    model = Watched(loaded("idefics3"))
    parts = text(0, 3), noise("idefics3", 1), noise("idefics3", 2), text(0, 20)
    run_to_end(model.engine, request_of(*parts, text(1, 5)))
    run_to_end(model.engine, request_of(*parts, text(2, 5)))
    assert len(model.encodings) == 2
    run_to_end(
        model.engine, request_of(text(1, 1), *parts)
    )  # only the last was kept, and the first evicts it
    assert len(model.encodings) == 4


@pytest.mark.parametrize("name", KINDS)
def test_two_pictures_share_no_block_nor_does_their_ids_text(loaded, name):
    model, (pixels, count) = Watched(loaded(name)), noise(name, 1)
    other = pixels.copy()
    other[20, 20, 0] ^= 128
    requests = [request_of(text(0, 31), (each, count), text(1, 40)) for each in (pixels, other)]
    for request in (*requests, request_of(list(requests[0].prompt))):
        events = run_to_end(model.engine, request)
        assert of(request, Admitted, events)[0].cached_token_count <= 16
        assert_as_alone(loaded(name), request, model, events)
    assert not np.array_equal(*(model.logits[each][len(each.prompt) - 1] for each in requests))


def test_a_tile_is_shared_while_it_runs_but_only_within_a_scope(loaded):
    model, picture = Watched(loaded("idefics3"), step_tokens=1000), noise("idefics3", 1)
    scopes = ("ours", "ours", "theirs")
    requests = [request_of(text(at, 1), picture, text(0, 2), cache_scope=s) for at, s in enumerate(scopes)]
    events = run_to_end(model.engine, *requests)
    assert len(model.encodings) == 2
    for request in requests:
        assert_as_alone(loaded("idefics3"), request, model, events)


def test_an_answer_gets_a_token_between_each_two_pieces(loaded):
    model = Watched(loaded("gemma3"), shared_step_tokens=1)
    talking = request_of(text(0, 2), max_tokens=100)
    model.engine.add(talking)
    step(model.engine)
    model.engine.add(request_of(noise("gemma3", 1), text(0, 2)))
    for left in (5, 4, 3, 2, 1, 0):  # two layers make three stages, and 1,296 patches two pieces of each
        assert len(of(talking, Token, step(model.engine))) == 1
        assert pieces_left(model) == left


def test_a_key_with_many_pictures_does_not_hold_up_another(loaded):
    model = Watched(loaded("idefics3"), step_tokens=16, shared_step_tokens=16)
    album = request_of(*(noise("idefics3", seed) for seed in range(20)), text(0, 2))
    model.engine.add(album, "busy")
    step(model.engine)
    model.engine.add(snapshot := request_of(noise("idefics3", 99), text(0, 2)), "other")
    while not of(snapshot, Token, step(model.engine)):
        assert len(model.encodings) < 6


def test_a_cancel_stops_the_tower_and_frees_its_memory(loaded):
    model, request = Watched(loaded("gemma3"), step_tokens=1), request_of(noise("gemma3", 1), text(0, 2))
    model.engine.add(request)
    assert of(request, Admitted, step(model.engine))
    assert pieces_left(model)
    encoding = weakref.ref(model.encodings.pop())
    model.engine.cancel(request)
    assert encoding() is None
    assert not any(model.engine.blocks_in_use.values())
    assert_as_alone(loaded("gemma3"), request, model, run_to_end(model.engine, request))


def test_only_so_many_tiles_are_in_the_tower_at_once(loaded, monkeypatch):
    monkeypatch.setattr(engine_tower, "_TOKENS_HELD", 20)
    model = Watched(loaded("idefics3"), step_tokens=2, shared_step_tokens=2)
    for seed in range(6):
        model.engine.add(request_of(noise("idefics3", seed), text(0, 2), max_tokens=1), seed)
    begun = []
    while not model.engine.is_idle:
        step(model.engine)
        begun.append(sum(encoding.pieces_left > 0 for encoding in model.encodings))
    assert (max(begun), len(model.encodings)) == (2, 6)


def test_a_fault_in_the_tower_ends_only_its_request(loaded):
    model, (pixels, count) = Watched(loaded("qwen3_vl")), noise("qwen3_vl", 1)
    wrong, right = request_of((pixels, count + 1), text(0, 2)), asking("qwen3_vl", 7)
    events = run_to_end(model.engine, wrong, right)
    [ended] = of(wrong, Ended, events)
    assert (ended.ending.reason, "vision tower" in ended.ending.error) == (StopReason.ERROR, True)
    assert_as_alone(loaded("qwen3_vl"), right, model, events)


@pytest.mark.parametrize("name", KINDS)
def test_an_answer_survives_preemption(loaded, name, monkeypatch):
    monkeypatch.setattr(engine_tower, "_BYTES_KEPT", 0)
    model = Watched(loaded(name), places=2, step_tokens=9, shared_step_tokens=9)
    for first_steps in (1, 2, 4, 9, 30):
        requests = [asking(name, 10 * first_steps + seed, max_tokens=40) for seed in (0, 3)]
        for request in requests:
            model.engine.add(request, "greedy")
        events = [event for _ in range(first_steps) for event in step(model.engine)]
        model.engine.add(request_of(text(0, 3)), "other")
        while not model.engine.is_idle:
            plan, admissions = model.engine.plan()
            events += admissions + model.engine.run(plan)
            if preempted := [sequence.request for sequence in plan.preempted]:
                assert_as_alone(loaded(name), preempted[0], model, events + run_to_end(model.engine))
                break
        else:
            assert first_steps < 9, "nobody was preempted"


@pytest.mark.parametrize("name", KINDS)
def test_an_answer_resumes_on_another_engine(loaded, name):
    tokens, logits = alone(loaded(name), asking(name, max_tokens=12))
    rest, later = alone(loaded(name), asking(name, max_tokens=12, resumed=tuple(tokens[:5])))
    assert rest == tokens[5:]
    assert_same_bits([*later.values()], [*logits.values()][5:])


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl"])
def test_drafts_change_no_answer(loaded, folder_of, kernels, name):
    small = load(folder_of(name), kernels, threads=1).decoder
    small.costs = dataclasses.replace(small.costs, token_work=small.costs.token_work / 1000)
    drafter = ModelDrafter(small, small.cache, CONTEXT, loaded(name).signature.vocabulary)
    model, request = Watched(loaded(name), draft_tokens=4, drafters=[drafter]), asking(name, max_tokens=40)
    events = run_to_end(model.engine, request)
    assert any(token.draft_size for token in of(request, Token, events))
    assert_as_alone(loaded(name), request, model, events)


def test_a_shift_keeps_the_pictures(loaded):
    model, parts = Watched(loaded("qwen3_vl")), (text(0, 3), noise("qwen3_vl", 1))
    filler = text(1, CONTEXT - 19)
    request = request_of(*parts, filler, max_tokens=2, shift_after=18)
    first, _ = answer(request, run_to_end(model.engine, request))
    _, expected = alone(loaded("qwen3_vl"), request_of(*parts, filler[503:], [first], max_tokens=1))
    assert_same_bits([model.logits[request][position] for position in expected], [*expected.values()])


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl"])
def test_the_pieces_give_what_the_stored_tower_gives_whole(tmp_path, kernels, name, monkeypatch):
    monkeypatch.setattr(runtime_tower, "_PIECE_PATCHES", 50)
    folder, [tile] = build_seeing(tmp_path, name, "fp32"), request_of(noise(name, 1, (64, 40))).images
    encoding = load(folder, kernels, sees=True).tower.begin(tile)
    while encoding.pieces_left:
        encoding.advance()
    stock = open_session(read_graph(folder / "vision/model.onnx"), folder / "vision", threads=1)
    inputs = runtime_tower.cut_into_patches(tile.pixels, read_tower_config(folder))
    expected = stock.run(None, {each.name: inputs[each.name] for each in stock.get_inputs()})
    assert_near(encoding.embeddings, np.array(expected), 5e-3)


def test_a_tower_that_is_not_its_decoders_is_refused_at_load(tmp_path, kernels):
    folder = build_seeing(tmp_path, "idefics3")
    config = json.loads((path := folder / "vision/tower.json").read_text())
    for change, complaint in [
        ({"entries": ["elsewhere"]}, "no norm 'elsewhere'"),
        ({"patch_size": 5}, "in a trial run the vision tower failed"),
        ({"rotary_axes": [0] * 99}, "fewer rotary pairs"),
    ]:
        path.write_text(json.dumps(config | change))
        with pytest.raises(ModelError, match=complaint):
            load(folder, kernels, sees=True)
