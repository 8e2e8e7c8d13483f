"""A reranker's order and scores, from its logits."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from lastword.core.endings import Ending, StopReason
from lastword.core.events import Admitted, Embedded, Ended
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.heads import ACTIVATIONS
from lastword.hosting.call import Call
from lastword.hosting.embedding_streams import ScoreStream
from lastword.v1 import inference_pb2 as pb


@pytest.mark.parametrize(("is_raw", "scores"), [(False, [1, 1, 1, 1, 0.5]), (True, [28, 24, 24, 20, 0])])
def test_logits_that_a_sigmoid_makes_equal_still_set_the_order(is_raw, scores):
    logits = np.float32([[0], [20], [24], [28], [24]])
    request = EmbeddingRequest((Text((0,)),) * len(logits))
    model = SimpleNamespace(score_activation=ACTIVATIONS["Sigmoid"])
    stream = ScoreStream(request, model, Call("Rerank", "", "", ""), pb.RerankRequest(raw_scores=is_raw))
    for event in (
        Admitted(request, 0),
        Embedded(request, 0, logits),
        Ended(request, Ending(StopReason.COMPLETE)),
    ):
        stream.receive(event, 1.0)

    async def reply():
        return await anext(stream.responses())

    results = asyncio.run(reply()).results
    assert ([row.index for row in results], [row.score for row in results]) == ([3, 2, 4, 1, 0], scores)
