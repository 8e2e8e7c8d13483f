from tests.interop.tools import grpc_tool, run
from tests.support.server import Server
from tests.support.smollm import ROOT


def test_buf_finds_the_protos_clean():
    assert run(grpc_tool("buf"), "lint", ROOT / "protos") == ""
    assert run(grpc_tool("buf"), "format", "--diff", ROOT / "protos") == ""


def test_grpcurl_finds_the_services_with_no_proto_files(smollm_int8):
    with Server("--model-repository", smollm_int8.parents[1]) as server:
        grpcurl = (grpc_tool("grpcurl"), "-plaintext", server.address)
        assert "SERVING" in run(*grpcurl, "grpc.health.v1.Health/Check")
        assert "rpc Generate" in run(*grpcurl, "describe")
