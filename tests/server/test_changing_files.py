"""A version's files are overwritten, cut short and removed under a server that has loaded it."""

import os
import shutil

from lastword.convert.pull import pull
from tests.support.encoders import write_bert
from tests.support.scripted_server import write_config
from tests.support.server import Server
from tests.support.tiny import FAMILIES, write_chat_tokenizer, write_checkpoint


def test_every_task_answers_as_before_whatever_happens_to_the_files(tmp_path):
    # Its table is large enough to be copied to disk, and the others' are copied to memory.
    decoder = write_checkpoint(tmp_path / "decoder", **FAMILIES["mistral"], vocab_size=140_000)
    write_chat_tokenizer(decoder, "{{ messages[0].content }}")
    sources = decoder, write_bert(tmp_path / "encoder"), write_bert(tmp_path / "reranker", cross=True)
    built = tmp_path / "built"
    for source in sources:
        pull(str(source), built / source.name)
    write_config(built / "decoder", pooling="mean")
    files = [path for path in built.rglob("*") if path.is_file()]
    # Served through links, as a snapshot in the hub's cache is.
    root = shutil.copytree(built, tmp_path / "repository", copy_function=os.symlink)

    def answers():
        chat = {"messages": [{"role": "user", "content": "the cat"}], "sampling": {"seed": 1}, "logprobs": 0}
        return (
            server.generate(model="decoder", max_tokens=8, **chat).logprobs,
            server.embed(model="decoder", texts=["the cat"])[0],
            server.embed(model="encoder", texts=["a b c"])[0],
            list(server.rerank(model="reranker", query="a", documents=["b", "c d"]).results),
        )

    with Server("--model-repository", root) as server:
        expected = answers()
        for change in (
            lambda path: path.write_bytes(bytes(path.stat().st_size)),
            lambda path: os.truncate(path, 0),
            os.unlink,
        ):
            for path in files:
                change(path)
            assert answers() == expected
        # The first constraint is what builds the vocabulary for grammars.
        assert server.generate(model="decoder", prompt="the", regex="cat").text == "cat"
