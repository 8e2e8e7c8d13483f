"""What a model's own settings add to a request: suppressed ids, a least length and stop strings."""

import dataclasses

import pytest

from lastword.core.endings import StopReason
from lastword.core.events import Ended, Token
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from lastword.requests.generate import validate
from lastword.v1 import inference_pb2 as pb
from tests.support.answers import model_of
from tests.support.chats import SMOLLM
from tests.support.decoders import of, run_to_end
from tests.support.scripted import FakeDecoder, follow_script, script
from tests.support.smollm import HELLO, VOCABULARY

EOS, A, B = 2, 81, 82


@pytest.fixture(scope="module")
def answer(tokenizer):
    """The text and the ending that a scripted model gives, with these settings, for these fields."""
    plain = dataclasses.replace(model_of(tokenizer, SMOLLM, 64, [EOS]), default_max_tokens=3)

    def answer(scripted, fields=None, **settings):
        proto = pb.GenerateRequest(prompt_token_ids=script(*scripted), **fields or {})
        request = validate(proto, dataclasses.replace(plain, **settings), b"")
        events = run_to_end(Engine(FakeDecoder(follow_script), tokenizer.token_bytes, Limits(64, 1)), request)
        [ended] = of(request, Ended, events)
        return "".join(token.text for token in of(request, Token, events)), ended.ending.reason

    return answer


def test_a_suppressed_id_is_never_drawn(answer):
    assert answer([A, B, EOS]) == ("ab", StopReason.EOS)
    assert answer([A, B, EOS], suppressed_ids=frozenset([B, EOS])) == ("aHelloHello", StopReason.MAX_TOKENS)


def test_an_id_may_be_suppressed_as_the_first_alone(answer):
    assert answer([A, A, EOS], suppressed_first_ids=frozenset([A])) == ("Helloa", StopReason.EOS)


def test_the_models_stop_strings_do_not_cut_a_match(answer):
    assert answer([A, B], {"regex": "ab"}, default_stop=("b",)) == ("ab", StopReason.CONSTRAINT_COMPLETE)


def test_a_grammar_goes_round_a_suppressed_id_or_fails(answer):
    suppressed = frozenset([A, EOS, HELLO])
    complete = StopReason.CONSTRAINT_COMPLETE
    assert answer([A], {"regex": "a|b"}, suppressed_ids=suppressed) == ("b", complete)
    assert answer([B, A], {"regex": "ba?"}, suppressed_ids=suppressed) == ("b", complete)
    assert answer([A], {"regex": "a"}, suppressed_ids=suppressed) == ("", StopReason.ERROR)


def test_a_model_that_suppresses_everything_fails(answer):
    assert answer([A], suppressed_ids=frozenset(range(VOCABULARY))) == ("", StopReason.ERROR)


def test_the_default_least_length_gives_way_to_the_request(answer):
    assert answer([EOS, EOS, EOS], default_min_tokens=2) == ("HelloHello", StopReason.EOS)
    assert answer([EOS, EOS], {"min_tokens": 1}, default_min_tokens=2) == ("Hello", StopReason.EOS)
    assert answer([EOS], {"max_tokens": 1}, default_min_tokens=2) == ("Hello", StopReason.MAX_TOKENS)


def test_the_default_stops_give_way_to_the_requests(answer):
    assert answer([A, B, EOS], default_stop=("b",)) == ("a", StopReason.STOP_STRING)
    assert answer([A, B, EOS], {"stop": ["c"]}, default_stop=("b",)) == ("ab", StopReason.EOS)
