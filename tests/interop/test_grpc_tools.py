"""Stock tools, with no options or files of ours but the protos."""

import json
import shutil

import pytest

from tests.interop.tools import conda, go_tool, grpc_tool, run
from tests.support.scripted import script
from tests.support.scripted_server import scripted_server
from tests.support.smollm import EOS, ROOT, WORLD

PROTOS = ROOT / "protos"
GENERATE = "lastword.v1.InferenceService.Generate"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with scripted_server(tmp_path_factory.mktemp("tools")) as server:
        yield server


def grpcurl(server, *arguments):
    return run(grpc_tool("grpcurl"), "-plaintext", server.address, *arguments)


def test_buf_finds_the_protos_clean():
    assert run(grpc_tool("buf"), "lint", PROTOS) == ""
    assert run(grpc_tool("buf"), "format", "--diff", PROTOS) == ""


def test_grpcurl_finds_the_services_with_no_proto_files(server):
    assert "SERVING" in grpcurl(server, "grpc.health.v1.Health/Check")
    assert "rpc Generate" in grpcurl(server, "describe")


@pytest.mark.parametrize(
    ("symbol", "comment"),
    [
        (GENERATE, "// Streams one `started`"),
        ("lastword.v1.Resume", "// The ids of every delta so far."),
        ("lastword.v1.Resume.token_ids", "// The ids of every delta so far."),
        ("lastword.v1.StopReason", "// The model ended its answer."),
        ("inference.GRPCInferenceService.ServerLive", "// Whether no engine is dead or hung."),
    ],
)
def test_grpcurl_describes_with_the_protos_comments(server, symbol, comment):
    assert comment in grpcurl(server, "describe", symbol)


def test_ghz_runs_by_reflection(server):
    ghz = go_tool("github.com/bojand/ghz/cmd/ghz@v0.121.0")
    request = json.dumps({"prompt_token_ids": script(WORLD, EOS)})
    load = ("--total=20", "--concurrency=2", "--timeout=0")
    report = run(
        ghz, "--insecure", "--format=json", "--call", GENERATE, "--data", request, *load, server.address
    )
    assert json.loads(report)["statusCodeDistribution"] == {"OK": 20}
    assert server.metric("lastword_completion_tokens_total") == 20


@pytest.mark.parametrize("tool", ["protoc", "buf"])
def test_stock_plugins_generate_go_java_and_csharp(tmp_path, tool):
    protoc = conda("protoc-25", "libprotobuf=4.25.3") / "bin/protoc"
    plugins = {
        "go": go_tool("google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12"),
        "go-grpc": go_tool("google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2"),
    }
    if tool == "protoc":
        flags = [f"--plugin={path}" for path in plugins.values()]
        flags += [f"--{name}_out={tmp_path}" for name in (*plugins, "java", "csharp")]
        run(protoc, f"-I{PROTOS}", *flags, *PROTOS.rglob("*.proto"))
    else:
        listed = [{"local": str(path)} for path in plugins.values()]
        listed += [{"protoc_builtin": name, "protoc_path": str(protoc)} for name in ("java", "csharp")]
        template = {"version": "v2", "plugins": [plugin | {"out": "."} for plugin in listed]}
        run(grpc_tool("buf"), "generate", PROTOS, "--template", json.dumps(template), cwd=tmp_path)

    assert "package lastword.v1;" in (tmp_path / "lastword/v1/GenerateRequest.java").read_text()
    assert "namespace Lastword.V1 {" in (tmp_path / "Inference.cs").read_text()
    module = tmp_path / "lastword.invalid/lastword"
    assert (module / "lastwordv1/inference_grpc.pb.go").exists()
    for name in ("go.mod", "go.sum"):
        shutil.copy(ROOT / "clients/go" / name, module)
    run("go", "build", "./...", cwd=module)
