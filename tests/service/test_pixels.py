"""The budget for decoded pictures."""

import asyncio

import pytest

from lastword.core import limits
from lastword.core.errors import Reason, Refusal
from lastword.service.pixels import PixelBytes

QUARTER = limits.PIXEL_BYTES // 4


def test_the_largest_request_fits_alone():
    assert PixelBytes().budget.has_room(b"a", limits.PIXEL_BYTES_PER_REQUEST)


def test_a_key_gets_its_share_for_as_long_as_its_requests_last():
    async def main():
        pixels, done, holds = PixelBytes(), asyncio.Event(), []
        held = asyncio.Queue()

        async def request(key):
            holds.append(hold := pixels.holder())
            for _ in range(2):  # as when preparing is begun again
                await asyncio.to_thread(hold, key, QUARTER)
            held.put_nowait(key)
            await done.wait()

        first = [asyncio.create_task(request(b"a")) for _ in range(2)]
        for _ in first:
            await held.get()
        with pytest.raises(Refusal) as refused:
            await asyncio.create_task(request(b"a"))
        assert refused.value.reason is Reason.QUEUE_FULL
        done.set()
        await asyncio.gather(*first, request(b"b"))
        for hold in holds:  # threads whose callers have left
            hold(b"a", 1)
        assert pixels.budget.used == 0

    asyncio.run(main())
