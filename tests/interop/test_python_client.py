"""What the shared scenarios cannot show of the Python client. It runs here beside the server's own stubs."""

import asyncio
import importlib
import pickle
import threading

import grpc
import pytest

from tests.interop.clients import python_oldest
from tests.interop.clients.python import FOLDER
from tests.interop.relay import Relay, cut, refuse, silence
from tests.interop.tools import run
from tests.support.scripted import script
from tests.support.scripted_server import scripted_server
from tests.support.server import wait_for
from tests.support.smollm import EOS, HELLO, WORLD

SHORT = {"prompt_token_ids": script(HELLO, WORLD, EOS)}
ENDLESS = {"prompt_token_ids": script(), "max_tokens": 60000}
CLOSE_WHILE_READING = f"""
import asyncio, sys
from lastword_client import AsyncClient, pb

async def main():
    async with AsyncClient(sys.argv[1]) as client:
        responses = client.generate(pb.GenerateRequest(**{SHORT}))
        await anext(responses)
        reader = asyncio.ensure_future(anext(responses))
        await asyncio.sleep(0)
    await asyncio.wait([reader], timeout=15)
    print(reader.cancelled())

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def lib():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER / "src")
        yield importlib.import_module("lastword_client")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with scripted_server(tmp_path_factory.mktemp("models"), step_seconds=0.005) as server:
        yield server


def test_text_and_ids_go_both_ways(lib, server):
    text, ids = lib.pb.TokenizeRequest(text="Hello world"), lib.pb.DetokenizeRequest(token_ids=[HELLO, WORLD])

    async def both():
        async with lib.AsyncClient(server.address) as client:
            return await client.tokenize(text), await client.detokenize(ids)

    with lib.Client(server.address) as client:
        for tokenized, detokenized in (asyncio.run(both()), (client.tokenize(text), client.detokenize(ids))):
            assert (tokenized.token_ids, detokenized.text) == ([HELLO, WORLD], "Hello world")


def test_a_resume_leaves_the_callers_messages_alone_and_does_not_rely_on_them(lib, server):
    request = lib.pb.GenerateRequest(**SHORT)
    with Relay(server, cut(1, "Hello")) as relay, lib.Client(relay.address) as client:
        for response in client.generate(request):
            text = response.done.text
            response.Clear()
    assert (text, request) == ("Hello world", lib.pb.GenerateRequest(**SHORT))


def test_an_unready_replicas_own_refusal_is_the_error(lib, tmp_path):
    with (
        scripted_server(tmp_path, load_seconds=600, wait=False) as server,
        lib.Client(server.address) as client,
        pytest.raises(lib.LastwordError) as caught,
    ):
        next(client.generate(lib.pb.GenerateRequest(model="model", **SHORT)))
    assert caught.value.reason == "MODEL_LOADING"


def test_a_refused_request_of_megabytes_is_retried(lib, server):
    with Relay(server, refuse("RESOURCE_EXHAUSTED"), refuse("NOT_FOUND")) as relay:
        with lib.Client(relay.address) as client, pytest.raises(lib.LastwordError, match="NOT_FOUND"):
            client.embed(lib.pb.EmbedRequest(texts=["a" * 1000] * 3000))
        assert len(relay.requests) == 2


def test_a_reply_may_be_larger_than_grpcs_default_limit(lib, server):
    def large(responses, context):
        *first, last = responses
        last.done.text = "a" * (5 << 20)
        return [*first, last]

    with Relay(server, large) as relay, lib.Client(relay.address, max_resumes=0) as client:
        *_, last = client.generate(lib.pb.GenerateRequest(**SHORT))
    assert len(last.done.text) == 5 << 20


def test_closing_the_client_ends_an_answer_with_its_partial_text(lib, server):
    with Relay(server, cut(1, "Hello"), silence) as relay, lib.Client(relay.address) as client:
        responses = client.generate(lib.pb.GenerateRequest(**SHORT))
        next(responses), next(responses)
        client.close()
        with pytest.raises(lib.LastwordError) as caught:
            next(responses)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.text, copy.token_ids) == (grpc.StatusCode.CANCELLED, "Hello", [HELLO])
    assert len(relay.requests) == 1


def test_closing_an_asyncio_client_cancels_its_readers_on_the_oldest_grpcio(server):
    python = ["env", f"PYTHONPATH={FOLDER / 'src'}", python_oldest.interpreter()]
    with Relay(server, silence) as relay:
        assert run(*python, "-c", CLOSE_WHILE_READING, relay.address).strip() == "True"


def test_cancelling_a_task_frees_its_place(lib, server):
    async def cancel_while_reading():
        async with lib.AsyncClient(server.address) as client:
            responses = client.generate(lib.pb.GenerateRequest(**ENDLESS))
            await anext(responses)

            async def read():
                return [response async for response in responses]

            with pytest.raises(TimeoutError):
                await asyncio.wait_for(read(), 0.05)
            await asyncio.to_thread(wait_for, lambda: not server.ask("GetLoad").running_request_count)

    asyncio.run(cancel_while_reading())


def test_a_client_that_is_dropped_leaves_no_thread(lib, server):
    def is_watching():
        return any(thread.name == "lastword-health" for thread in threading.enumerate())

    with Relay(server) as relay:
        client = lib.Client([server.address, relay.address])
        list(client.generate(lib.pb.GenerateRequest(**SHORT)))
        assert is_watching()
        del client
        wait_for(lambda: not is_watching())


@pytest.mark.parametrize("pair", [("a key", "s3cret"), ("key", "s3cret\n"), ("key-bin", "s3cret")])
def test_bad_metadata_is_named_and_its_value_is_not_shown(lib, server, pair):
    with lib.Client(server.address) as client, pytest.raises(ValueError, match=pair[0]) as caught:
        client.generate(lib.pb.GenerateRequest(**SHORT), metadata=[pair])
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"addresses": []}, "at least one"),
        ({"addresses": "localhost"}, "host:port"),
        ({"addresses": "http://localhost:8001"}, "host:port"),
        ({"addresses": "localhost:1,localhost:2"}, "as a list"),
        ({"addresses": "localhost:70000"}, "host:port"),
        ({"max_resumes": -1}, "use 0"),
        ({"api_key": "s3cret\n"}, "line break"),
    ],
)
def test_a_bad_option_is_an_error_with_the_remedy(lib, server, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        lib.Client(**{"addresses": server.address} | options)
