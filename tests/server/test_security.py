import grpc
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from lastword.app.credentials import Credentials
from lastword.app.listening import listen_for_grpc
from lastword.app.options import Options, StartupError
from lastword.core.errors import Refusal
from lastword.v1 import inference_pb2 as pb
from lastword.v1 import models_pb2
from tests.support.scripted import script
from tests.support.scripted_server import scripted_server
from tests.support.server import Client, finish, refusal_of, run_lastword

MODEL_METHODS = models_pb2.DESCRIPTOR.services_by_name["ModelService"].methods


def options(**given):
    return Options(**dict.fromkeys(Options.__annotations__) | given)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "keys").write_bytes(b"\xef\xbb\xbfbilling\ts3cret-1 \r\n# A comment\r\n\r\ns3cret-2\r\n")
    (folder / "admin").write_text("ops s3cret-admin")
    return folder


@pytest.fixture(scope="module")
def guarded(folder):
    flags = (
        "--api-key-file",
        folder / "keys",
        "--admin-key-file",
        folder / "admin",
        "--api-key",
        "flag s3cret-3",
    )
    with scripted_server(
        folder / "repository", *flags, "--model-control-mode", "explicit", "--load-model", "*"
    ) as server:
        yield server
        assert "s3cret" not in server.log


def using(server, key):
    return server.with_headers(authorization=f"Bearer {key}")


@pytest.mark.parametrize(
    "header", [None, "Bearer s3cret", "Bearer s3cret-12", "Bearer billing", "Bearer", "Basic s3cret-1"]
)
def test_every_call_needs_a_key_before_anything_is_told(guarded, header):
    client = guarded.with_headers(**({"authorization": header} if header else {}))
    attempts = [
        lambda: next(client.call(model="nope")),
        client.embed,
        client.rerank,
        lambda: client.inference.Tokenize(pb.TokenizeRequest(), metadata=client.metadata),
        lambda: client.inference.Detokenize(pb.DetokenizeRequest(), metadata=client.metadata),
        *(lambda name=method.name: client.ask(name) for method in MODEL_METHODS),
    ]
    assert {refusal_of(attempt).code for attempt in attempts} == {"UNAUTHENTICATED"}


def test_probes_need_none(guarded):
    assert (guarded.status(), guarded.probe("/readyz")[0], guarded.probe("/metrics")[0]) == (
        "SERVING",
        200,
        200,
    )


def test_each_key_works_has_its_name_logged_and_has_its_own_prefix_cache(guarded):
    keys = ["s3cret-1", "s3cret-1", "s3cret-2", "s3cret-3", "s3cret-admin"]
    answers = [using(guarded, key).generate(prompt_token_ids=script(length=40), max_tokens=1) for key in keys]
    assert [answer.done.usage.cached_token_count for answer in answers] == [0, 32, 0, 0, 0]
    assert all(f" key={name} " in guarded.log for name in ("billing", "flag", "ops"))


def test_loading_and_unloading_need_an_admin_key(guarded):
    for method in ("UnloadModel", "LoadModel"):
        assert (
            refusal_of(lambda name=method: using(guarded, "s3cret-3").ask(name, model="model")).code
            == "PERMISSION_DENIED"
        )
        using(guarded, "s3cret-admin").ask(method, model="model")


def test_the_command_line_sends_its_key(guarded):
    assert "ready" in run_lastword("models", "--address", guarded.address, "--api-key", "s3cret-3").stdout


def test_the_command_line_says_how_to_give_it_a_key(guarded):
    assert "give --api-key" in run_lastword("models", "--address", guarded.address).stderr
    assert "not valid" in run_lastword("models", "--address", guarded.address, "--api-key", "no").stderr


def test_ordinary_keys_alone_leave_no_admin_and_admin_keys_alone_guard_only_loading(folder):
    ordinary = Credentials(options(api_key=["k"])).keys
    admin = Credentials(options(admin_key_file=folder / "admin")).keys
    assert admin.check("").name == ""
    for keys, header in ((ordinary, "bearer k"), (admin, "")):
        with pytest.raises(Refusal):
            keys.check(header, needs_admin=True)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b"# none\n", "no key"),
        (b"key #billing", "comment after a key"),
        (b"\xff\x00", "not text"),
    ],
)
def test_a_bad_key_file_stops_the_start_rather_than_leave_the_server_open(tmp_path, content, complaint):
    if content:
        (tmp_path / "keys").write_bytes(content)
    with pytest.raises(StartupError, match=complaint):
        Credentials(options(api_key_file=tmp_path / "keys"))


@pytest.mark.parametrize(
    ("host", "keys", "warns"), [("0.0.0.0", (), True), ("::", ("k",), False), ("::1", (), False)]
)
def test_listening_widely_with_no_key_is_warned_of(caplog, host, keys, warns):
    class Unbound:
        def add_insecure_port(self, address):
            return 1

    given = options(host=host, api_key=keys)
    listen_for_grpc(Unbound(), given, Credentials(given))
    assert ("whoever can reach" in caplog.text) == warns


def write_identity(authority, folder, name):
    identity = authority.issue_cert("127.0.0.1")
    identity.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
    identity.private_key_pem.write_to_path(folder / f"{name}.key")
    return "--tls-cert", folder / f"{name}.crt", "--tls-key", folder / f"{name}.key"


def tls_client(server, authority):
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    return Client(grpc.secure_channel(server.address, credentials, [("grpc.use_local_subchannel_pool", 1)]))


def connects(client):
    try:
        return client.status() == "SERVING"
    except grpc.RpcError:
        return False


def test_a_certificate_is_replaced_under_a_stream_and_a_bad_one_keeps_the_old(tmp_path):
    old, new = trustme.CA(), trustme.CA()
    with scripted_server(
        tmp_path / "repository", *write_identity(old, tmp_path, "server"), step_seconds=0.01
    ) as server:
        assert not connects(server), "plain text"
        call = tls_client(server, old).call(prompt="Hi", max_tokens=250)
        started = next(call)
        new.cert_pem.write_to_path(tmp_path / "server.crt")
        server.wait_for_log("old stays in force: the key is not the certificate's")
        assert connects(tls_client(server, old))
        write_identity(new, tmp_path, "server")
        server.wait_for_log("server.key again")
        assert [connects(tls_client(server, authority)) for authority in (old, new)] == [False, True]
        assert finish(call, started).reason == "MAX_TOKENS"


def test_mutual_tls_takes_only_the_authoritys_clients(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    flags = (*write_identity(authority, tmp_path, "server"), "--tls-client-ca", ca)
    with scripted_server(tmp_path / "repository", *flags) as server:
        clients = [
            write_identity(authority, tmp_path, "friend"),
            write_identity(trustme.CA(), tmp_path, "stranger"),
            (),
        ]
        results = [
            run_lastword("models", "--address", server.address, "--tls-ca", ca, *flags) for flags in clients
        ]
        assert [result.returncode for result in results] == [0, 1, 1]


def test_nobody_is_served_while_the_client_authority_is_gone(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    flags = (*write_identity(authority, tmp_path, "server"), "--tls-client-ca", ca)
    _, certificate, _, key = write_identity(authority, tmp_path, "client")
    identity = grpc.ssl_channel_credentials(ca.read_bytes(), key.read_bytes(), certificate.read_bytes())
    with (
        scripted_server(tmp_path / "repository", *flags) as server,
        Client(grpc.secure_channel(server.address, identity)) as client,
    ):
        assert client.models()
        ca.unlink()
        server.wait_for_log("every call is refused")
        assert (refusal_of(client.models).code, client.status()) == ("UNAUTHENTICATED", "NOT_SERVING")
        authority.cert_pem.write_to_path(ca)
        server.wait_for_log("ca.pem again")
        assert client.models()


def test_a_key_with_a_password_or_a_cut_certificate_stops_the_start(tmp_path):
    _, certificate, _, key = write_identity(trustme.CA(), tmp_path, "server")
    private = serialization.load_pem_private_key(key.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"word")
    key.write_bytes(
        private.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    )
    with pytest.raises(StartupError, match="has a password"):
        Credentials(options(tls_cert=certificate, tls_key=key))
    certificate.write_text(certificate.read_text()[:200])
    with pytest.raises(StartupError, match="not whole PEM"):
        Credentials(options(tls_cert=certificate, tls_key=key))
