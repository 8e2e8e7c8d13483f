"""What waits for a slow reader."""

from lastword.core.events import Logprobs
from lastword.core.requests import Request
from lastword.hosting.deltas import DeltaBuffer


def test_a_backlog_of_scores_goes_first_in_deltas_under_a_mebibyte():
    buffer, deltas = DeltaBuffer(lambda token_id: b"x" * 100, Request((0,), 1)), []
    logprobs = Logprobs(-1.0, tuple((other, -2.0) for other in range(20)), rank=1)
    buffer.put_scores([(token_id, logprobs) for token_id in range(1000)])
    buffer.put([], token_id=7)
    while buffer:
        deltas.append(buffer.take())
    *scored, last = deltas
    assert [score.token_id for delta in scored for score in delta.prompt_logprobs] == list(range(1000))
    assert max(delta.ByteSize() for delta in scored) < 1 << 20 < sum(delta.ByteSize() for delta in scored)
    assert (last.token_ids, last.prompt_logprobs) == ([7], [])
