"""Keys, TLS, origins, and what is recorded of a request."""

import http.client
import ssl

import pytest
import trustme

from tests.support.gateway import EOS, ROUTES, Gateway, scripted_body, write_model
from tests.support.server import PATIENCE, run_lastword

ASKED = scripted_body("/completion", EOS)
KEY = {"Authorization": "Bearer s3cret"}


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("http://evil.example", None, 403),
        ("null", None, 403),
        ("http://127.0.0.1:1", None, 403),
        ("http://rebound.example:8080", "rebound.example:8080", 403),
        ("http://localhost:8080", "localhost:8080", 200),
        ("http://[::1]:8080", "[::1]:8080", 200),
    ],
)
def test_only_our_own_page_may_call_unless_others_are_listed(gateway, origin, host, status):
    reply = gateway.fetch("/completion", ASKED, {"Origin": origin, "Host": host or gateway.host})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, None)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("rebound.example:8080", 403),
        ("localhost.rebound.example", 403),
        ("app.example", 200),
        ("host.docker.internal:8080", 200),
        ("lastword:8080", 200),
        ("[::1]:8080", 200),
    ],
)
def test_a_strangers_name_for_loopback_reads_nothing_but_health(gateway, host, status):
    replies = [gateway.fetch(path, headers={"Host": host}) for path in ("/v1/models", "/api/ps", "/health")]
    assert [reply.status for reply in replies] == [status, status, 200]


def test_a_listed_origin_may_preflight_and_read_streams_and_errors(gateway):
    origin = {"Origin": "https://app.example"}
    wanted = {"Access-Control-Request-Headers": "authorization, x-stainless-os"}
    preflight = gateway.fetch("/completion", headers=origin | wanted, verb="OPTIONS")
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, x-stainless-os"
    replies = [
        preflight,
        *(gateway.fetch("/completion", body, origin) for body in (ASKED | {"stream": True}, {})),
    ]
    assert [reply.status for reply in replies] == [204, 200, 400]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in replies} == {"https://app.example"}


def test_a_request_is_logged_and_counted_under_its_id_and_trace(gateway):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"X-Request-Id": "mine", "traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    before = gateway.metric("lastword_refusals_total", method="Generate", reason="INVALID_FIELD")
    for body in (ASKED, ASKED | {"seed": "secret"}, ASKED | {"top_p": 2}):
        assert gateway.fetch("/completion", body, headers).headers["X-Request-Id"] == "mine"
    lines = [line for line in gateway.log.splitlines() if "id=mine method=Generate" in line and trace in line]
    assert [line.split("outcome=")[1].split()[0] for line in lines] == ["EOS", "REFUSED", "REFUSED"]
    assert gateway.metric("lastword_refusals_total", method="Generate", reason="INVALID_FIELD") == before + 2
    assert gateway.fetch("/completion", ASKED, {"X-Request-Id": b"\xff"}).status == 400


def test_a_taken_port_and_a_bad_origin_stop_the_start(gateway, tmp_path):
    write_model(tmp_path / "model")
    port = gateway.host.split(":")[1]
    flags = (
        "serve",
        "--model-repository",
        tmp_path,
        "--grpc-port",
        0,
        "--metrics-port",
        0,
        "--http-port",
        port,
    )
    assert f"cannot listen on {gateway.host}" in run_lastword(*flags).stderr
    assert "nor an origin" in run_lastword(*flags, "--cors-origin", "app.example").stderr


class SecureGateway(Gateway):
    context = None

    def connection(self):
        return http.client.HTTPSConnection(self.host, timeout=PATIENCE, context=self.context)

    def connects(self, trusted, issuer):
        self.context = ssl.create_default_context()
        trusted.configure_trust(self.context)
        if issuer:
            issuer.issue_cert("client").configure_cert(self.context)
        try:
            return self.fetch("/health").status == 200
        except OSError:
            return False


def write_identity(authority, folder):
    identity = authority.issue_cert("127.0.0.1")
    identity.cert_chain_pems[0].write_to_path(folder / "crt")
    identity.private_key_pem.write_to_path(folder / "key")
    authority.cert_pem.write_to_path(folder / "ca")


def test_keys_and_mutual_tls_are_grpcs_and_follow_their_files(tmp_path):
    old, new = trustme.CA(), trustme.CA()
    write_model(tmp_path / "repository/model")
    write_identity(old, tmp_path)
    tls = ("--tls-cert", tmp_path / "crt", "--tls-key", tmp_path / "key", "--tls-client-ca", tmp_path / "ca")
    with SecureGateway(tmp_path / "repository", *tls, "--api-key", "ops s3cret") as gateway:
        assert [gateway.connects(old, issuer) for issuer in (None, new, old)] == [False, False, True]

        posts = (*ROUTES, "/infill", "/tokenize", "/v1/embeddings", "/v1/rerank", "/api/embed", "/api/show")
        posts += ("/", "/embed", "/predict", "/models/model", "/models/model/rerank", "/v2/rerank")
        gets = ("/v1/models", "/v1/models/model", "/props", "/slots", "/api/tags", "/api/ps", "/api/version")
        refused = [*(gateway.fetch(path, b"not read") for path in posts), *map(gateway.fetch, gets)]
        assert {(reply.status, reply.headers["WWW-Authenticate"]) for reply in refused} == {(401, "Bearer")}
        assert refused[0].json["error"]["code"] == "invalid_api_key"
        right, wrong = {"X-Api-Key": "s3cret"}, {"X-Api-Key": "dummy"}
        for headers in (right, right | {"Authorization": "Bearer dummy"}, wrong | KEY):
            assert {gateway.fetch(path, headers=headers).status for path in gets} == {200}
            assert gateway.fetch("/completion", ASKED, headers).status == 200
        assert gateway.fetch("/v1/messages", {}, wrong).json["error"]["type"] == "authentication_error"
        assert gateway.fetch("/").status == gateway.fetch("/completion", ASKED, KEY).status == 200
        foreign = gateway.fetch("/completion", ASKED, KEY | {"Origin": "https://app.example"})
        assert (foreign.status, "--cors-origin" in foreign.complaint) == (403, True)
        assert ("key=ops outcome=EOS" in gateway.log, "s3cret" in gateway.log) == (True, False)

        with gateway.sent("/health") as kept_open:
            kept_open.getresponse().read()
            write_identity(new, tmp_path)
            gateway.wait_for_log("ca again")
            kept_open.request("GET", "/v1/models", headers=KEY)
            lapsed = kept_open.getresponse()
            assert (lapsed.status, lapsed.headers["Connection"]) == (503, "close")
        pairs = [(old, old), (new, old), (new, None), (new, new)]
        assert [gateway.connects(*pair) for pair in pairs] == [False, False, False, True]
