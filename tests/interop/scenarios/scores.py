"""A prompt's scores, in a collected reply and across resumes."""

import grpc
import pytest

from lastword.v1 import inference_pb2 as pb
from tests.interop.client_driver import answer_in, reply_in
from tests.interop.relay import Relay

SCORED = {"prompt_token_ids": range(1000, 1010), "prompt_logprobs": 2, "sampling": {"seed": 1}}


def cut_after_scores(count):
    def plan(responses, context):
        started, *rest = responses
        scores = [score for response in rest for score in response.delta.prompt_logprobs]
        yield started
        for score in scores[:count]:
            yield pb.GenerateResponse(delta={"prompt_logprobs": [score]})
        context.abort(grpc.StatusCode.UNAVAILABLE, "cut by the relay")

    return plan


@pytest.mark.parametrize("max_tokens", [0, 2])
@pytest.mark.parametrize("cuts", [[], [3, 0, 4], [9]], ids=["whole", "among_the_scores", "after_the_scores"])
def test_a_reply_has_each_score_once(client, server, cuts, max_tokens):
    fields = SCORED | {"max_tokens": max_tokens}
    undisturbed = server.generate(**fields)
    with Relay(server, *map(cut_after_scores, cuts)) as relay:
        reply = reply_in(client.run(relay.address, collect=fields))
    assert [score.token_id for score in reply.prompt_logprobs] == list(range(1001, 1010))
    assert (reply.prompt_logprobs, reply.prose) == (undisturbed.prompt_logprobs, "Hello" * max_tokens)
    assert len(relay.requests) == len(cuts) + 1


def test_the_callers_own_count_of_scores_is_continued(client, server):
    fields = SCORED | {"max_tokens": 0, "resume": {"prompt_logprob_count": 4}}
    with Relay(server, cut_after_scores(2)) as relay:
        answer = answer_in(client.run(relay.address, generate=fields))
    assert [score.token_id for score in answer.prompt_logprobs] == list(range(1005, 1010))
