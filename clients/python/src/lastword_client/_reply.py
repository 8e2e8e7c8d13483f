"""A whole answer, sorted by what its text is for."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lastword_client.v1 import inference_pb2 as pb

_PROSE = (pb.TEXT_KIND_PROSE, pb.TEXT_KIND_UNSPECIFIED)  # an older server sends no kinds


@dataclass(frozen=True)
class Reply:
    done: pb.Done
    prose: str
    """Words for the user, or the text that a constraint asked for."""
    reasoning: str
    """The model's thoughts before it answered."""
    prompt_logprobs: list[pb.TokenLogprob] = field(default_factory=list)
    """The scores of the prompt's tokens after the first, if the request asked for them."""

    @property
    def tool_calls(self) -> list[pb.ToolCall]:
        return list(self.done.tool_calls)

    @property
    def message(self) -> pb.Message:
        """The assistant's turn, to append to the conversation. It has the prose, reasoning and calls."""
        return pb.Message(
            role="assistant", content=self.prose, reasoning=self.reasoning, tool_calls=self.done.tool_calls
        )


def collect(responses: Iterable[pb.GenerateResponse]) -> Reply:
    """Reads what `generate` yields, to its end. Raises ValueError if that is only part of an answer."""
    deltas, done = [], None
    for response in responses:
        deltas.append(response.delta)
        if response.HasField("done"):
            done = response.done
    if done is None or "".join(delta.text for delta in deltas) != done.text:
        raise ValueError("these responses are not a whole answer: collect every delta, and `done`")
    prose = "".join(delta.text for delta in deltas if delta.kind in _PROSE)
    reasoning = "".join(delta.text for delta in deltas if delta.kind == pb.TEXT_KIND_REASONING)
    return Reply(done, prose, reasoning, [score for delta in deltas for score in delta.prompt_logprobs])
