import pytest
import tokenizers

from lastword.convert.pull import pull
from tests.support.encoders import write_bert
from tests.support.gateway import MIRROR, TEMPLATE, TRANSCRIPT, Gateway, write_model
from tests.support.scripted_server import write_config


def _add_bos(path):
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.save(str(path))


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, smollm_int8):
    """One server, with a model for each need. All but `smollm` and the encoders are scripted."""
    root, sources = tmp_path_factory.mktemp("gateway"), tmp_path_factory.mktemp("sources")
    write_model(root / "model", parameters={"aliases": "org/alias"})
    write_model(root / "single", "max_batch_size: 1", {"max_queue_size": 0})
    write_model(root / "slow", "max_batch_size: 1", {"max_queue_size": 1}, step_seconds=0.01)
    write_model(root / "small", parameters={"context_length": 40, "default_max_tokens": 9})
    write_model(root / "base", template=None)
    write_model(root / "thinker", template="{# <think> </think> enable_thinking #}" + TEMPLATE)
    write_model(root / "with_bos", template="<|endoftext|>" + TEMPLATE)
    _add_bos(root / "with_bos/1/tokenizer.json")
    write_model(root / "mirror", template=MIRROR)
    write_model(root / "transcript", template=TRANSCRIPT)
    pull(str(write_bert(sources / "bert")), root / "embedder")
    write_config(root / "embedder", **{"prompt.query": "query: "})
    pull(str(write_bert(sources / "cross", cross=True)), root / "reranker")
    (root / "smollm").symlink_to(smollm_int8.parent)
    with Gateway(root, "--threads", 1, "--cors-origin", "https://App.example:443/") as gateway:
        yield gateway
        assert gateway.log.count("Traceback") == gateway.log.count("\nRuntimeError: scripted failure")
