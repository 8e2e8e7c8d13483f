"""Generate's stream. Its `done` is made from the very tokens that its deltas are made from."""

from collections.abc import Callable, Sequence

from lastword.core.endings import Ending
from lastword.core.events import Ended, Event, Logprobs, Scored, Token
from lastword.core.markup import Piece
from lastword.core.requests import Request
from lastword.hosting.call import Call
from lastword.hosting.deltas import PIECE_CHARACTERS, DeltaBuffer
from lastword.hosting.stream import Stream, fill_in_error, stop_reason
from lastword.requests.model import Model
from lastword.requests.resume import AnswerSoFar
from lastword.text.markup import Scanner
from lastword.v1 import inference_pb2 as pb

_MEMORY_PER_ID, _MEMORY_PER_TOKEN, _MEMORY_PER_ALTERNATIVE = 40, 200, 120


class AnswerStream(Stream[pb.GenerateResponse]):
    def __init__(
        self,
        request: Request,
        so_far: AnswerSoFar,
        model: Model,
        call: Call,
        record_gap: Callable[[float], None],
    ) -> None:
        super().__init__(request, call, request.time_limit)
        call.usage.prompt_token_count = len(request.prompt)
        call.usage.completion_token_count = call.resumed_token_count = len(request.resumed)
        call.usage.truncated_token_count = request.truncated_count + so_far.shifted_count
        call.usage.dropped_message_count = request.dropped_message_count
        call.usage.reasoning_token_count = request.thoughts.token_count
        self._request = request
        self._thoughts, self._spelling = request.thoughts, request.spelling(model.tokenizer.token_bytes)
        self._started = pb.Started(
            request_id=call.request_id,
            model=model.name,
            model_version=model.version,
            seed=request.sampling.seed,
            reproducible=model.reproducible,
            fingerprint=model.fingerprint,
            prompt_token_count=len(request.prompt),
        )
        if request.prompt_logprobs is not None:
            first = self._started.first_prompt_token
            first.token_id, first.token_bytes = (
                request.prompt[0],
                model.tokenizer.token_bytes(request.prompt[0]),
            )
        self._has_sent_started = False
        self._stop_logprobs: Logprobs | None = None
        self._deltas = DeltaBuffer(model.tokenizer.token_bytes, request)
        self._splitter = request.splitter() if request.splitter else Scanner()
        self._texts = [so_far.text[: so_far.received]]
        self._to_skip = so_far.received
        self._deltas.put(self._new(self._splitter.add(so_far.text), is_replay=True))
        self._token_ids = list(request.resumed)
        self._held_text = so_far.held_text
        self.foregone_ending = so_far.ending
        self._record_gap = record_gap
        self._last_token_at = 0.0

    @property
    def request_bytes(self) -> int:
        request = self._request
        return _MEMORY_PER_ID * (
            len(request.prompt) + len(request.resumed) + len(request.sampling.logit_bias)
        )

    @property
    def backlog_bytes(self) -> int:
        alternatives = max(self._request.logprobs or 0, self._request.prompt_logprobs or 0)
        return len(self._deltas) * (_MEMORY_PER_TOKEN + alternatives * _MEMORY_PER_ALTERNATIVE)

    def _clear_backlog(self) -> None:
        self._deltas.clear()

    def receive(self, event: Event, at: float) -> None:
        if isinstance(event, Ended):
            self._stop_logprobs = event.stop_logprobs
        super().receive(event, at)

    def _add(self, event: Event, at: float) -> None:
        if isinstance(event, Scored):
            self._deltas.put_scores(event.scores)
            return
        assert isinstance(event, Token)
        if self.call.first_result_at:
            self._record_gap(at - self._last_token_at)
        else:
            self.call.first_result_at = at
        self._last_token_at = at
        self.call.usage.completion_token_count += 1
        self.call.draft_token_count += event.draft_size
        self.call.accepted_draft_token_count += event.was_guessed

        self._thoughts = self._thoughts.after(self._spelling(event.token_id))
        self.call.usage.reasoning_token_count = self._thoughts.token_count
        self._held_text = event.held_text
        self.call.usage.truncated_token_count = self._request.truncated_count + event.shifted_count
        self._token_ids.append(event.token_id)
        self._deltas.put(self._new(self._splitter.add(event.text)), event.token_id, event.logprobs)

    def _wind_up(self, ending: Ending) -> None:
        # Had an interrupted answer gone on, held text might have become a stop string, tag or character.
        if not ending.reason.is_interruption:
            self._deltas.put(self._new(self._splitter.add(self._held_text) + self._splitter.finish()))

    def _new(self, pieces: list[Piece], *, is_replay: bool = False) -> list[Piece]:
        """Leaves out what the caller of a resume already has, and keeps the rest of the text for `done`."""
        new = []
        for piece in pieces:
            if self._to_skip and not is_replay and (call := piece.part(0, self._to_skip).call):
                # Held text went out as the time limit passed, before its part of the call was known.
                new.append(Piece(piece.kind, "", call))
            starts = range(self._to_skip, len(piece.text), PIECE_CHARACTERS)
            new += (piece.part(start, start + PIECE_CHARACTERS) for start in starts)
            self._to_skip = max(0, self._to_skip - len(piece.text))
        self._texts += (piece.text for piece in new)
        return new

    def _has_unsent(self) -> bool:
        return not self._has_sent_started or bool(self._deltas)

    def _take(self) -> pb.GenerateResponse:
        if self._has_sent_started:
            return pb.GenerateResponse(delta=self._deltas.take())
        self._has_sent_started = True
        self._started.cached_token_count = self.call.usage.cached_token_count
        return pb.GenerateResponse(started=self._started)

    def _done(self, ending: Ending) -> pb.GenerateResponse:
        done = pb.Done(
            stop_reason=stop_reason(ending),
            error=ending.error,
            text="".join(self._texts),
            token_ids=self._token_ids,
            tool_calls=self._calls(),
            usage=self.call.usage,
            timings=self.call.timings,
            seed=self._started.seed,
            model=self._started.model,
            model_version=self._started.model_version,
        )
        if ending.stop_string is not None:
            done.stop_string = ending.stop_string
        if ending.stop_token_id is not None:
            done.stop_token_id = ending.stop_token_id
            if self._stop_logprobs:
                done.stop_token_logprob.CopyFrom(
                    self._deltas.record(ending.stop_token_id, self._stop_logprobs)
                )
        return pb.GenerateResponse(done=done)

    def _calls(self) -> list[pb.ToolCall]:
        return [
            pb.ToolCall(id=self._deltas.call_id(index), name=name, arguments=arguments)
            for index, (name, arguments) in enumerate(self._splitter.calls)
        ]


class SentAnswer:
    can_open = False

    def __init__(self, resumed_ids: Sequence[int], resumed_text: str, seed: int) -> None:
        self._token_ids = list(resumed_ids)
        self._texts = [resumed_text]
        self._seed = seed

    def note(self, sent: pb.GenerateResponse) -> None:
        self._token_ids += sent.delta.token_ids
        self._texts.append(sent.delta.text)

    def done(self, call: Call, error: str) -> pb.GenerateResponse:
        call.usage.completion_token_count = len(self._token_ids)
        call.usage.reasoning_token_count = min(call.usage.reasoning_token_count, len(self._token_ids))
        done = pb.Done(text="".join(self._texts), token_ids=self._token_ids, seed=self._seed)
        fill_in_error(done, call, error)
        return pb.GenerateResponse(done=done)
