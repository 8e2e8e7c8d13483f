"""A newcomer's mistakes. Each gets one line that says what is wrong and what would work."""

import shutil
import socket

import onnx
import pytest
from click.testing import CliRunner

from lastword.cli import main
from lastword.convert.pull import pull
from lastword.core.errors import ModelError
from lastword.runtime.load import GraphFile
from tests.support.encoders import write_bert, write_json, write_modules
from tests.support.mock_hub import HUB_ID, MockHub
from tests.support.pictures import png
from tests.support.pulling import complaint_about
from tests.support.server import Server, run_lastword
from tests.support.tiny import write_checkpoint

IMAGE_GRAPH = (
    '<ir_version: 8, opset_import: ["": 17]> g (float[1, 3] pixels) => (float[1, 3] y) {y = Relu(pixels)}'
)


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    folder = tmp_path_factory.mktemp("things")
    for name in ("gguf", "graph", "resnet"):
        (folder / name).mkdir()
    for name in ("gguf/model.Q4_K_M.gguf", "sha256-0123"):
        (folder / name).write_bytes(b"GGUF\3\0\0\0")
    onnx.save(onnx.parser.parse_model(IMAGE_GRAPH), folder / "graph/model.onnx")
    write_json(folder / "resnet/config.json", {"model_type": "resnet"})
    write_checkpoint(folder / "mamba", model_type="mamba2")
    write_modules(write_bert(folder / "jina", model_type="jina_bert"), ("Pooling", {"pooling_mode": "cls"}))
    (write_checkpoint(folder / "checkpoint") / "chat_template.jinja").write_text("{{ messages[0].content }}")
    pull(str(folder / "checkpoint"), folder / "models/llama")
    shutil.copytree(folder / "checkpoint", folder / "models/unbuilt")
    return folder


@pytest.fixture(autouse=True)
def among_them(things, monkeypatch):
    monkeypatch.chdir(things)


@pytest.fixture(scope="module")
def server(things):
    with Server("--model-repository", things / "models") as server:
        yield server


def complaint(*arguments):
    result = CliRunner().invoke(main, arguments)
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    return line


@pytest.mark.parametrize(
    ("source", "what", "remedy"),
    [
        ("gguf/model.Q4_K_M.gguf", "is a GGUF file", "the original model"),
        ("sha256-0123", "is a GGUF file", "the original model"),
        ("gguf", "holds GGUF", "the original model"),
        ("graph", "takes 'pixels', so it is no text model", "give a language"),
        ("resnet", "'resnet', which takes no text", "give a language"),
        ("mamba", "neither lastword nor Optimum", "choose a family"),
        ("jina", "neither lastword nor Optimum", "choose a family"),
        ("models", "built already", "lastword serve --model-repository"),
        ("models/llama", "built already", "/models` serves them"),
        ("checkpoint/model.safetensors", "is a file", "give the folder"),
        ("llama3.2:1b", "as Ollama's names do", "give a hub id"),
        ("https://huggingface.co/owner/model/tree/main", "a page's address", "its hub id, owner/model"),
        ("", "neither a folder nor a hub id", "such as"),
    ],
)
def test_a_source_that_is_something_else(tmp_path, source, what, remedy):
    line = complaint_about(source, tmp_path)
    assert (what in line, remedy in line) == (True, True), line


def test_gguf_on_the_hub_is_not_downloaded(things, tmp_path):
    with MockHub(things / "gguf", tmp_path) as hub:
        [line] = hub.pull().stderr.splitlines()
    assert ("holds GGUF" in line, any(path.endswith(".gguf") for path in hub.paths)) == (True, False)


def test_a_misspelt_name_is_offered_the_stored_one(things, tmp_path):
    with MockHub(things / "checkpoint", tmp_path) as hub:
        result = run_lastword("pull", "lama", "--model-repository", "models", env=hub.env())
    assert result.stderr.endswith("Did you mean llama?\n")


def test_a_stored_name_or_its_start_is_offered_what_would_work(things, tmp_path):
    with MockHub(things / "checkpoint", tmp_path) as hub:
        assert hub.pull(HUB_ID, "--name", "tiny-1b").returncode == 0
        assert hub.pull("tiny-1b").stderr.endswith(f"Did you mean {HUB_ID}?\n")
        assert hub.pull("tiny").stderr.endswith("Did you mean tiny-1b?\n")


@pytest.mark.parametrize(
    ("repository", "remedy"),
    [
        ("checkpoint", "holds a checkpoint: `lastword serve checkpoint` builds and serves it"),
        ("models/llama", "is one model's folder, not a repository: give --model-repository /"),
        ("models/llama/1", "`lastword serve models/llama/1` serves them"),
        ("gguf", "holds GGUF"),
        ("gguf/model.Q4_K_M.gguf", "is GGUF, and no repository"),
    ],
)
def test_a_repository_that_is_something_else(repository, remedy):
    assert remedy in complaint("serve", "--model-repository", repository)


def test_a_checkpoint_in_place_of_a_model(server):
    assert "holds a checkpoint: `lastword serve " in server.models()["unbuilt"].state_reason


@pytest.mark.parametrize(
    ("graph", "what"),
    [
        ("checkpoint/model.onnx", "holds a checkpoint"),
        ("gguf/model.onnx", "holds GGUF"),
        ("sha256-0123", "is GGUF, not ONNX"),
    ],
)
def test_a_version_that_is_something_else(things, graph, what):
    with pytest.raises(ModelError, match=what):
        GraphFile(things / graph)


def test_a_wrong_address(server):
    assert "not plain gRPC: give the server's --grpc-port" in complaint("models", "--address", server.probes)
    assert "has no TLS" in complaint("models", "--address", server.address, "--tls")
    assert "is no URL" in complaint("models", "--address", f"http://{server.probes}/v1")
    assert "needs a host too" in complaint("models", "--address", server.address.partition(":")[2])
    assert "needs a port too" in complaint("models", "--address", "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "`lastword run SOURCE`" in complaint(
            "chat", "--address", f"127.0.0.1:{closed.getsockname()[1]}"
        )


@pytest.mark.parametrize(
    ("image", "what"),
    [("cat.png", "cannot read 'cat.png'"), ("gguf", "Is a directory"), ("https://a.example/b", "is a URL")],
)
def test_an_image_that_is_no_file(server, image, what):
    assert what in complaint("generate", "--address", server.address, "--image", image, "Hi")


def test_a_picture_for_a_model_that_cannot_see(server, tmp_path):
    (path := tmp_path / "cat.png").write_bytes(png())
    line = complaint("generate", "--address", server.address, "--image", str(path), "Hi")
    assert "attachment 1 is an image, but llama cannot see" in line


@pytest.mark.parametrize("is_there", [True, False])
def test_a_picture_that_is_only_named(server, tmp_path, is_there):
    if is_there:
        (tmp_path / "Cat.PNG").write_bytes(png())
    arguments = [
        "generate",
        "--address",
        server.address,
        "--max-tokens",
        "1",
        f"Is '{tmp_path}/Cat.PNG' red?",
    ]
    assert ("use --image FILE" in CliRunner().invoke(main, arguments).stderr) is is_there


def test_a_count_past_32_bits():
    result = CliRunner().invoke(main, ["generate", "--max-tokens", str(2**31), "Hi"])
    assert (result.exit_code, "'--max-tokens': 2147483648 is not in" in result.stderr) == (2, True)


def test_another_tools_command():
    assert "Did you mean 'ls'?" in CliRunner().invoke(main, ["list"]).stderr
    assert "Did you mean '--help'?" in CliRunner().invoke(main, ["help"]).stderr
