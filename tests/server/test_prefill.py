"""A last message that the real model continues."""

import pytest

from tests.support.resuming import outcome, resumed

QUESTION = {"role": "user", "content": "Where is the Colosseum?"}
BEGUN = {"role": "assistant", "content": "It stands in the city of"}
GREEDY = {"sampling": {"temperature": 0}, "max_tokens": 6}
CONTINUED = {"messages": [QUESTION, BEGUN], "continue_final_message": True}


def test_the_answer_is_what_follows_the_message_in_the_prompt_that_tokenize_gives(real):
    token_ids = real.prompt_ids(**CONTINUED)
    assert real.text_of(token_ids=token_ids).endswith("<|im_start|>assistant\nIt stands in the city of")
    answer = real.generate(**CONTINUED, **GREEDY)
    assert answer.text.startswith(" Rome")
    assert answer.ids == real.generate(prompt_token_ids=token_ids, **GREEDY).ids


def test_a_new_turn_is_opened_unless_the_request_says_not(real):
    for given, ending in [
        ({}, "<|im_start|>assistant\n"),
        ({"add_generation_prompt": False}, "of<|im_end|>\n"),
    ]:
        token_ids = real.prompt_ids(messages=[QUESTION, BEGUN], **given)
        assert real.text_of(token_ids=token_ids).endswith(ending)
        answer = real.generate(messages=[QUESTION, BEGUN], max_tokens=1, **given)
        assert answer.done.usage.prompt_token_count == len(token_ids)


def test_choices_hold_for_the_new_text(real):
    answer = real.generate(**CONTINUED, **GREEDY, choices={"values": [" Oslo.", " Rome."]})
    assert (answer.text, answer.reason) == (" Rome.", "CONSTRAINT_COMPLETE")


@pytest.mark.parametrize("overflow", ["OVERFLOW_DROP_MESSAGES", "OVERFLOW_TRUNCATE", "OVERFLOW_SHIFT"])
def test_making_room_keeps_the_message(real, overflow):
    old = [QUESTION | {"content": "Hello. " * 100}, BEGUN | {"content": "Hello."}]
    fields = CONTINUED | {"messages": [*old, QUESTION, BEGUN], "overflow": overflow, "max_input_tokens": 80}
    answer = real.generate(**fields, **GREEDY)
    assert answer.done.usage.prompt_token_count <= 80
    assert answer.text.startswith(" Rome")


def test_it_can_be_resumed(real):
    fields = CONTINUED | {"max_tokens": 6, "sampling": {"temperature": 1}, "regex": "[ a-zA-Z]{99}"}
    whole = real.generate(**fields)
    text = real.text_of(token_ids=whole.ids[:2])
    assert outcome(resumed(real, fields, whole.started, whole.ids[:2], text)) == outcome(whole)
