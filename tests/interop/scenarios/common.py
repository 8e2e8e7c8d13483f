"""The requests, drivers and servers that scenarios of several topics use."""

from contextlib import ExitStack

import pytest

from lastword.convert.pull import pull
from tests.interop import clients
from tests.interop.client_driver import Driver
from tests.support.encoders import write_bert, write_modules
from tests.support.heads import write_splade, write_tagger
from tests.support.pictures import pull_seeing
from tests.support.scripted import script
from tests.support.scripted_server import scripted_server
from tests.support.server import Server, wait_for
from tests.support.smollm import EOS, HELLO, WORLD

SHORT = {"prompt_token_ids": script(HELLO, WORLD, EOS)}
ENDLESS = {"prompt_token_ids": script(), "max_tokens": 60000}


@pytest.fixture(scope="module", params=clients.LANGUAGES)
def language(request):
    return clients.load(request.param)


@pytest.fixture(scope="module")
def drivers(language):
    started = []
    yield started
    for driver in started:
        driver.close()


@pytest.fixture
def client(language, drivers):
    """One process runs all of a language's scenarios, unless a failure leaves it in the middle of one."""
    if not (drivers and drivers[-1].is_ready):
        drivers.append(Driver(language.driver()))
    return drivers[-1]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """A scripted model with one place and no queue, a tiny encoder and a tiny reranker."""
    root, sources = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("sources")
    write_modules(write_bert(sources / "plain"), ("Pooling", {"pooling_mode_mean_tokens": True}))
    pull(str(sources / "plain"), root / "embedder")
    pull(str(write_bert(sources / "cross", cross=True)), root / "reranker")
    limits = {"config": "max_batch_size: 1", "parameters": {"max_queue_size": 0, "default_max_tokens": 20}}
    with scripted_server(root, **limits, step_seconds=0.002) as server:
        yield server


@pytest.fixture
def server(shared_server):
    wait_for(lambda: not is_serving(shared_server))
    return shared_server


def is_serving(server):
    return server.ask("GetLoad").running_request_count > 0


@pytest.fixture(scope="module")
def spare(tmp_path_factory):
    """Its models have other fingerprints than `server`'s. It has no reranker. Its embedder is version 2."""
    root, sources = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("sources")
    write_modules(write_bert(sources / "plain"), ("Pooling", {"pooling_mode_max_tokens": True}))
    pull(str(sources / "plain"), root / "embedder").rename(root / "embedder/2")
    with scripted_server(root, step_seconds=0.003) as server:
        yield server


@pytest.fixture(scope="module")
def assorted(tmp_path_factory):
    """Tiny models that tag words, give sparse vectors and see."""
    root, sources = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("sources")
    for name, write in {"tagger": write_tagger, "splade": write_splade}.items():
        write(sources / name)
        pull(str(sources / name), root / name)
    pull_seeing(sources / "seeing", root / "seeing", "idefics3")
    with Server("--model-repository", root, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def start_server(tmp_path_factory):
    """Starts scripted servers that last for the module."""
    with ExitStack() as stack:
        yield lambda *flags, **behaviour: stack.enter_context(
            scripted_server(tmp_path_factory.mktemp("scripted"), *flags, **behaviour)
        )
