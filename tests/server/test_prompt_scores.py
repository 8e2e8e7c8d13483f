"""`prompt_logprobs` over gRPC."""

import pytest

from tests.support.scripted import NAN, held, script
from tests.support.server import finish
from tests.support.smollm import APPLE, EOS, HELLO, IM_START, PROSE, WORLD

WORDS = list(range(1000, 1300))
SCORING = {"model": "model", "prompt_token_ids": WORDS, "prompt_logprobs": 2, "sampling": {"seed": 1}}


def ids(records):
    return [record.token_id for record in records]


def test_a_real_models_scores_are_the_records_that_generating_gave(real):
    prompt = real.prompt_ids(text=PROSE)[:40]
    generated = real.generate(prompt_token_ids=prompt, max_tokens=12, ignore_eos=True, logprobs=3)
    for salt in ("", "cold"):
        fields = {"prompt_token_ids": prompt + generated.ids, "cache_salt": salt}
        scored = real.generate(**fields, max_tokens=0, prompt_logprobs=3)
        assert scored.prompt_logprobs[39:] == generated.logprobs
        assert (scored.reason, scored.ids, scored.done.usage.cached_token_count) == ("MAX_TOKENS", [], 0)


def test_each_token_but_the_first_is_scored_before_the_answer(scripted):
    prompt = [IM_START, IM_START, *script(WORLD, EOS), WORLD]
    answer = scripted.generate(
        model="model", prompt_token_ids=prompt, prompt_logprobs=0, skip_special_tokens=True
    )
    first, scores = answer.started.first_prompt_token, answer.prompt_logprobs
    assert (first.token_id, first.token_bytes) == (IM_START, b"<|im_start|>")
    assert (ids(scores), scores[0].token_bytes, answer.logprobs) == (prompt[1:], b"<|im_start|>", [])
    assert (scores[0].logprob, scores[0].rank, list(scores[0].top)) == (pytest.approx(-30, abs=1e-3), 3, [])
    assert (scores[-1].logprob, scores[-1].rank, answer.reason) == (pytest.approx(0), 1, "EOS")


def test_a_prompt_of_one_token_has_no_scores(scripted):
    answer = scripted.generate(**SCORING | {"prompt_token_ids": [HELLO]}, max_tokens=0)
    assert (answer.deltas, answer.reason) == ([], "MAX_TOKENS")


def test_a_stop_token_has_its_logprob_in_done(play):
    assert not play(EOS).done.HasField("stop_token_logprob")
    record = play(APPLE, EOS, logprobs=2).done.stop_token_logprob
    assert (record.token_id, record.rank, ids(record.top)) == (EOS, 1, [EOS, HELLO])


def test_a_scored_prompt_fills_the_cache_for_others(scripted):
    scripted.generate(**SCORING, max_tokens=0, cache_salt="filled")
    later = scripted.generate(model="model", prompt_token_ids=WORDS, max_tokens=1, cache_salt="filled")
    assert later.done.usage.cached_token_count == 288


def test_with_no_answer_a_prompt_may_fill_the_context(scripted):
    fields = SCORING | {"model": "base", "prompt_token_ids": WORDS[:40]}
    assert ids(scripted.generate(**fields, max_tokens=0).prompt_logprobs) == WORDS[1:40]
    assert "at most 39" in scripted.refusal(**fields, max_tokens=1).message
    assert "at most 40" in scripted.refusal(**fields | {"prompt_token_ids": WORDS[:41]}, max_tokens=0).message


@pytest.mark.parametrize(("max_tokens", "length"), [(0, 40), (60, 21)])
def test_the_scores_are_of_what_truncation_left_and_a_shift_adds_none(scripted, max_tokens, length):
    fields = SCORING | {"model": "base", "overflow": "OVERFLOW_SHIFT", "keep_tokens": 2}
    answer = scripted.generate(**fields, max_tokens=max_tokens)
    assert (ids(answer.prompt_logprobs), len(answer.ids)) == ([WORDS[1], *WORDS[2 - length :]], max_tokens)


@pytest.mark.parametrize("max_tokens", [0, 2])
@pytest.mark.parametrize("count", [0, 1, 16, 170, 299])
def test_a_resume_gives_only_the_rest_of_the_scores(scripted, count, max_tokens):
    whole = scripted.generate(**SCORING, max_tokens=max_tokens)
    rest = scripted.generate(**SCORING, max_tokens=max_tokens, resume={"prompt_logprob_count": count})
    assert (rest.prompt_logprobs, rest.ids) == (whole.prompt_logprobs[count:], whole.ids)
    assert (rest.reason, rest.started.first_prompt_token.token_id) == ("MAX_TOKENS", WORDS[0])


def test_a_resume_within_the_answer_repeats_no_score(scripted):
    call = scripted.call(**SCORING, max_tokens=2, resume={"token_ids": [HELLO], "text_byte_count": 5})
    answer = finish(call, ids=[HELLO], text="Hello")
    assert (answer.prompt_logprobs, answer.text) == ([], "HelloHello")


def test_a_time_limit_ends_the_scores_where_they_are(scripted, scripted_root):
    with held(scripted_root / "model", after=200):
        answer = scripted.generate(**SCORING, max_tokens=0, time_limit={"nanos": 300_000_000})
    count = len(answer.prompt_logprobs)
    assert (answer.reason, ids(answer.prompt_logprobs)) == ("TIME_LIMIT", WORDS[1 : count + 1])
    assert count <= 200


def test_logits_that_are_not_finite_give_an_error_and_no_score(scripted):
    answer = scripted.generate(**SCORING | {"prompt_token_ids": [*script(NAN), HELLO, HELLO]}, max_tokens=0)
    assert (answer.reason, answer.prompt_logprobs) == ("ERROR", [])
    assert "not finite" in answer.done.error


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("prompt_logprobs", {"prompt_logprobs": 21}),
        ("prompt_logprobs", {"prompt_logprobs": -1}),
        ("max_tokens", {"max_tokens": -1}),
        ("min_tokens", {"max_tokens": 0, "min_tokens": 1}),
        ("resume.prompt_logprob_count", {"resume": {"prompt_logprob_count": 300}}),
        ("resume.prompt_logprob_count", {"resume": {"prompt_logprob_count": -1}}),
        ("resume.prompt_logprob_count", {"resume": {"prompt_logprob_count": 1}, "prompt_logprobs": None}),
    ],
)
def test_a_bad_value_is_refused_by_name(scripted, field, fields):
    refusal = scripted.refusal(**SCORING | fields)
    assert (refusal.code, refusal.field) == ("INVALID_ARGUMENT", field)
