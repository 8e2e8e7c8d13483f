"""Speculation: which guesses at the answers' next tokens are worth a row of the step.

A step computes the guesses too, and each one stands only if the sampler then draws it. So a draft changes
when tokens come, and never which.

All drafts grow together, a token at a time. In each round the drafters, the cheapest first, offer a next
token with its chance. The likeliest offer is taken if it is expected to save more time than its row takes,
and otherwise that draft is complete.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from lastword.core.endings import Ending
from lastword.engine.faults import together_or_alone
from lastword.engine.generate.decoder import StepCosts
from lastword.engine.generate.sequence import Sequence

MAX_DRAFT_TOKENS = 31

_LEAST_CHANCE = 0.1  # no row is so cheap, with the work outside the model, that less would pay
_LEARNING_RATE = 0.3
_RETENTION = 0.999  # for each token, so that a drafter which has backed off tries again now and then


class Guess(NamedTuple):
    token_id: int
    chance: float
    """That it is right, if the guesses before it are."""


@dataclass(eq=False)
class Draft:
    sequence: Sequence
    most: int
    guesses: list[int] = field(default_factory=list)
    chance: float = 1
    """That they all stand."""
    offer: Guess | None = None
    """The likeliest next one so far."""


class StepEstimate:
    """What a step would cost, and how many tokens it would give, with the guesses that it has so far."""

    def __init__(self, costs: StepCosts, sequences: Collection[Sequence]) -> None:
        self.costs = costs
        self.rows = len(sequences)
        # All the answers wait for a row that helps only one, so the more there are, the surer it must be.
        self._least_chance = max((self.rows - 1) / (self.rows + 2), _LEAST_CHANCE)
        self._tokens = float(len(sequences))
        self._cost = costs.of_rows(self.rows) + sum(costs.of_attention(each.computed) for each in sequences)

    def saving(self, draft: Draft, chance: float) -> float:
        """From one more guess: what the token would cost otherwise, times its chance, less its row."""
        if (chance := draft.chance * chance) < self._least_chance:
            return 0
        return chance * self._cost / self._tokens - self._row_cost(draft)

    def spend(self, cost: float) -> None:
        """For the work of guessing."""
        self._cost += cost

    def extend(self, draft: Draft, guess: Guess) -> None:
        draft.guesses.append(guess.token_id)
        draft.chance *= guess.chance
        self._cost += self._row_cost(draft)
        self._tokens += draft.chance
        self.rows += 1

    def _row_cost(self, draft: Draft) -> float:
        matmuls = self.costs.of_rows(self.rows + 1) - self.costs.of_rows(self.rows)
        return matmuls + self.costs.of_attention(draft.sequence.computed)


class Drafter(Protocol):
    def guess(self, step: StepEstimate, drafts: Collection[Draft]) -> list[Guess | None]:
        """The token after each draft, where it has an idea that is worth the work."""

    def forget(self, sequence: Sequence) -> None:
        """Until this is called, the sequence's tokens only grow."""


class Speculator:
    def __init__(
        self, drafters: Iterable[Drafter], costs: StepCosts, most: int, on_fault: Callable[[str], None]
    ) -> None:
        self._drafters = list(drafters)
        self._costs = costs
        self._most = most
        self._on_fault = on_fault
        self._failed: defaultdict[Drafter, set[Sequence]] = defaultdict(set)

    def propose(self, sequences: Collection[Sequence]) -> dict[Sequence, list[int]]:
        """For a step that has one token of each of these answers, and nothing else."""
        step = StepEstimate(self._costs, sequences)
        growing = drafts = [Draft(sequence, min(self._most, sequence.room - 1)) for sequence in sequences]
        while growing := [draft for draft in growing if len(draft.guesses) < draft.most]:
            for drafter in self._drafters:
                self._ask(drafter, step, growing)
            growing = _take_offers(step, growing, len(sequences) + self._costs.prompt_rows)
        return {draft.sequence: draft.guesses for draft in drafts if draft.guesses}

    def forget(self, sequence: Sequence) -> None:
        for drafter in self._drafters:
            drafter.forget(sequence)
            self._failed[drafter].discard(sequence)

    def _ask(self, drafter: Drafter, step: StepEstimate, drafts: list[Draft]) -> None:
        """An answer does not need its drafts, so it goes on without a drafter that fails on it."""
        drafts = [draft for draft in drafts if draft.sequence not in self._failed[drafter]]
        guesses = together_or_alone(functools.partial(drafter.guess, step), drafts)
        for draft, guess in zip(drafts, guesses, strict=True):
            if isinstance(guess, Ending):
                self._failed[drafter].add(draft.sequence)
                drafter.forget(draft.sequence)
                self._on_fault(guess.error)
            elif guess and not (draft.offer and draft.offer.chance >= guess.chance):
                draft.offer = guess


def _take_offers(step: StepEstimate, drafts: list[Draft], most_rows: int) -> list[Draft]:
    """Gives the drafts that grew. The likeliest go first, since each row costs more than the one before."""
    offers = {draft: draft.offer for draft in drafts if draft.offer}
    grown = []
    for draft in sorted(offers, key=lambda draft: -draft.chance * offers[draft].chance):
        draft.offer = None
        if step.rows < most_rows and step.saving(draft, offers[draft].chance) > 0:
            step.extend(draft, offers[draft])
            grown.append(draft)
    return grown


class ChanceCorrection:
    """Corrects the chances that a drafter claims, by how its guesses have fared in one answer.

    It is a logistic regression with nothing but an offset, learnt a token at a time.
    """

    def __init__(self) -> None:
        self._log_odds = 0.0

    def chance(self, claimed: float) -> float:
        hit = claimed * math.exp(self._log_odds)
        return hit / (hit + 1 - claimed)

    def learn(self, claimed: float, is_hit: bool) -> None:
        self._log_odds += _LEARNING_RATE * (is_hit - self.chance(claimed))

    def age(self, token_count: int) -> None:
        self._log_odds *= _RETENTION**token_count
