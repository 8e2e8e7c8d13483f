"""Pictures in a message."""

from tests.interop.client_driver import answer_in
from tests.interop.relay import Relay, cut
from tests.support.pictures import message, png


def test_an_answer_about_a_picture_survives_a_resume(client, assorted):
    def about(colour):
        messages = [message("What is this?", png(colour))]
        return {"messages": messages, "max_tokens": 12, "ignore_eos": True, "sampling": {"seed": 1}}

    with Relay(assorted, cut(2)) as relay:
        answer = answer_in(client.run(relay.address, generate=about("red")))
    assert [request.messages[0].parts[1].image.data for request in relay.requests] == [png("red")] * 2
    assert answer.ids == assorted.generate(**about("red")).ids
