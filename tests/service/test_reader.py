"""How messages are taken from gRPC, with reads that end when the test says."""

import asyncio
import time

import grpc

from lastword.rpc.reader import Reader

LARGE = b"slow to copy"


class Context:
    def __init__(self, message, copied):
        self.arrival = asyncio.get_running_loop().create_future()
        self._message, self._copied = message, copied

    async def read(self):
        await self.arrival
        time.sleep(0.002 * (self._message is LARGE))  # noqa: ASYNC251
        self._copied.append(self)
        return self._message


def test_a_sender_of_large_messages_lets_another_pass():
    async def scenario():
        reader, copied = Reader(), []
        contexts = [*(Context(LARGE, copied) for _ in range(5)), Context(b"", copied)]
        senders = [*["hog"] * 5, "other"]
        reads = asyncio.gather(*map(reader.next_message, contexts, senders))
        await asyncio.sleep(0)
        for context in contexts:
            context.arrival.set_result(None)
        assert await reads == [*[LARGE] * 5, b""]
        assert list(map(contexts.index, copied)) == [0, 5, 1, 2, 3, 4]

    asyncio.run(scenario())


def test_a_read_that_is_cancelled_is_still_finished():
    async def scenario():
        reader, copied = Reader(), []
        read = asyncio.create_task(reader.next_message(abandoned := Context(LARGE, copied), "key"))
        await asyncio.sleep(0)
        read.cancel()
        await asyncio.wait([read])
        abandoned.arrival.set_result(None)
        (last := Context(grpc.aio.EOF, copied)).arrival.get_loop().call_soon(last.arrival.set_result, None)
        assert await reader.next_message(last, "key") is None
        assert (read.cancelled(), copied) == (True, [abandoned, last])

    asyncio.run(scenario())
