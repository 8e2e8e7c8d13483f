"""The `lastword` command, except that a model.onnx which holds JSON loads as a scripted model."""

import json
import shutil
import time

from tests.support.server import SCRIPTED, Server
from tests.support.smollm import VOCABULARY, smollm_file


def write_config(model_folder, text="", **parameters):
    model_folder.mkdir(parents=True, exist_ok=True)
    lines = [f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in parameters.items()]
    (model_folder / ".new").write_text("\n".join([text, *lines]))
    (model_folder / ".new").replace(model_folder / "config.pbtxt")


def write_scripted_version(folder, *, files=None, **behaviour):
    """`behaviour` is `load_seconds`, `can_speculate`, `is_free` or for ScriptedDecoder. `files` are JSON."""
    folder.mkdir(parents=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(smollm_file(name), folder / name)
    config = {"eos_token_id": 2, "max_position_embeddings": 66000}
    for name, content in {"config.json": config, **(files or {}), "model.onnx": behaviour}.items():
        (folder / name).write_text(json.dumps(content))


def scripted_server(root, *flags, config="", parameters=None, wait=True, env=None, **behaviour):
    """A server with one scripted model, `model`."""
    write_scripted_version(root / "model/1", **behaviour)
    write_config(root / "model", config, **(parameters or {}))
    return Server("--model-repository", root, *flags, command=SCRIPTED, wait=wait, env=env)


def main():
    from lastword import cli
    from lastword.runtime.load import GraphFile, LoadedDecoder
    from lastword.runtime.signature import Signature
    from tests.support.scripted import FreeDecoder, ScriptedDecoder

    class ScriptedGraph:
        is_decoder = True

        def __init__(self, path):
            self.path, self.files = path, [path]

        def load_decoder(self, budget, **options):
            behaviour = json.loads(self.path.read_text())
            time.sleep(behaviour.pop("load_seconds", 0))
            # A script is in its prompt, so drafts would run through it faster than most tests intend.
            abilities = {"reproducible": True, "can_speculate": behaviour.pop("can_speculate", False)}
            is_free = behaviour.pop("is_free", False)
            decoder = FreeDecoder() if is_free else ScriptedDecoder(self.path.parents[1], **behaviour)
            return LoadedDecoder(decoder, Signature(VOCABULARY, (), None), "scripted", **abilities)

    def open_graph(path):
        is_scripted = path.exists() and path.read_bytes().startswith(b"{")
        return ScriptedGraph(path) if is_scripted else GraphFile(path)

    cli.main(obj=open_graph)


if __name__ == "__main__":
    main()
