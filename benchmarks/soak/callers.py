"""Well-meaning callers, who are all the same impatient, slow or mistaken now and then."""

import asyncio
import random
import time
import traceback
from collections.abc import Iterator

from benchmarks.soak.books import Books, Due
from benchmarks.soak.cases import Cases
from benchmarks.soak.fronts import Attempt, Fronts, connected
from tests.support.gateway import Gateway
from tests.support.server import PATIENCE

KEYS = ("1e07ab35d689f2c4", "b35d689f2c41e07a")
_CALLERS = 64
_MIX = {"short": 62, "embedding": 17, "bad": 10, "limited": 3, "slow": 2, "cancel": 4, "deadline": 2}


async def make_calls(server: Gateway, cases: Cases, numbers: Iterator[int], books: Books) -> None:
    """A call's number decides all about it, and is its request's id."""

    async def caller() -> None:
        for number in numbers:
            await _call(fronts, cases, number, books)

    async with connected(server) as fronts:
        await asyncio.gather(*(caller() for _ in range(_CALLERS)))


async def _call(fronts: Fronts, cases: Cases, number: int, books: Books) -> None:
    rng = random.Random(number)
    [manner] = rng.choices(list(_MIX), list(_MIX.values()))
    leaves, moment = manner in ("cancel", "deadline"), 0.2 * rng.random() ** 3
    if leaves:
        case = rng.choice(rng.choice((cases.long, cases.long, cases.short, cases.embedding)))
    else:
        case = rng.choice(cases.long if manner == "slow" else getattr(cases, manner))
    deadline = moment if manner == "deadline" else PATIENCE
    route, body, _ = case.shot
    attempt = Attempt(route, body, f"call-{number}", rng.choice(KEYS), deadline, is_slow=manner == "slow")
    began = time.monotonic()
    try:
        async with asyncio.timeout(moment if manner == "cancel" else None):
            heard = await fronts.call(attempt)
        dues = [Due(*case.check(each, time.monotonic() - began)) for each in heard]
    except Exception as error:
        if not (leaves and isinstance(error, TimeoutError)):
            place = traceback.extract_tb(error.__traceback__)[-1].line
            books.problems.append(f"{error!r} at `{place}`, in {attempt}")
            return
        dues = [Due(case.outcome, len(case.ids), has_left=True)] * len(attempt.request_ids)
    books.note(attempt.route, dict(zip(attempt.request_ids, dues, strict=True)))
