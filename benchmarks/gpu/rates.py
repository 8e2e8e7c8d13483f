"""How every side is timed. The peers' Pythons import this too, so it needs only the standard library."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

TEMPERATURE, TOP_K, TOP_P = 0.8, 40, 0.95

Generate = Callable[[list[list[int]], int], None]
"""Answers all these prompts at once, each with exactly so many tokens."""


@dataclass(frozen=True)
class Workload:
    streams: list[int]
    prompt_tokens: int
    answer_tokens: int
    rounds: int
    vocabulary: int

    def rates(self, generate: Generate) -> list[float]:
        """Tokens a second over all streams, for each count of them, without the time that prompts take."""
        rng = random.Random(0)

        def seconds(streams: int, tokens: int) -> float:
            prompts = [rng.choices(range(self.vocabulary), k=self.prompt_tokens) for _ in range(streams)]
            began = time.perf_counter()
            generate(prompts, tokens)
            return time.perf_counter() - began

        def rate(streams: int) -> float:
            seconds(streams, self.answer_tokens)  # which captures, compiles and allocates
            spans = [seconds(streams, self.answer_tokens) - seconds(streams, 1) for _ in range(self.rounds)]
            return streams * (self.answer_tokens - 1) / statistics.median(spans)

        return list(map(rate, self.streams))
