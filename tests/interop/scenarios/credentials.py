"""API keys, TLS and mutual TLS."""

import grpc
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.interop.client_driver import answer_in, failure_in
from tests.interop.relay import Relay
from tests.interop.scenarios.common import SHORT
from tests.support.server import wait_for

KEY = "s3cret"


@pytest.fixture(scope="module")
def guarded(start_server):
    return start_server("--api-key", KEY)


def test_a_key_is_sent(client, guarded):
    assert answer_in(client.run(guarded.address, generate=SHORT, api_key=KEY)).text == "Hello world"
    failure = failure_in(client.run(guarded.address, generate=SHORT, api_key="wrong"))
    assert (failure.code, failure.reason) == ("UNAUTHENTICATED", "KEY_INVALID")


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    identity = authority.issue_cert("127.0.0.1", "localhost")
    blobs = {"ca": authority.cert_pem, "cert": identity.cert_chain_pems[0], "stranger": trustme.CA().cert_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    (folder / "key").write_bytes(as_pkcs8(identity.private_key_pem.bytes()))
    return {path.name: path for path in folder.iterdir()}


def as_pkcs8(pem):
    """The form that openssl writes, and the only one that Java reads."""
    key = serialization.load_pem_private_key(pem, None)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.fixture(scope="module")
def tls_server(start_server, pems):
    return start_server("--tls-cert", pems["cert"], "--tls-key", pems["key"], "--api-key", KEY)


@pytest.fixture(scope="module")
def mutual_server(start_server, pems):
    return start_server("--tls-cert", pems["cert"], "--tls-key", pems["key"], "--tls-client-ca", pems["ca"])


def test_tls_trusts_only_the_given_authority(client, tls_server, pems):
    trusting, doubting = (
        client.run(tls_server.address, generate=SHORT, api_key=KEY, tls={"ca": pems[name]})
        for name in ("ca", "stranger")
    )
    assert (answer_in(trusting).text, failure_in(doubting).code) == ("Hello world", "UNAVAILABLE")


def test_mutual_tls_shows_the_clients_certificate(client, mutual_server, pems):
    tls = {name: pems[name] for name in ("ca", "cert", "key")}
    assert answer_in(client.run(mutual_server.address, generate=SHORT, tls=tls)).text == "Hello world"


def test_each_replicas_certificate_must_be_valid_for_its_own_address(client, spare, tmp_path):
    """The impostor alone says that it serves, so it would get every call."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")

    def relay(name, **options):
        pem = authority.issue_cert(name).private_key_and_cert_chain_pem.bytes()
        return Relay(spare, credentials=grpc.ssl_server_credentials([(pem, pem)]), **options)

    with (
        relay("localhost", is_serving=False) as named,
        relay("127.0.0.1", is_serving=False) as numbered,
        relay("localhost") as impostor,
    ):
        addresses = (named.address.replace("127.0.0.1", "localhost"), numbered.address, impostor.address)

        def reaches_both():
            lines = client.run(*addresses, generate=SHORT, tls={"ca": tmp_path / "ca"}, repeat=4)
            assert (sum("done" in line for line in lines), impostor.requests) == (4, [])
            return named.requests and numbered.requests

        wait_for(reaches_both)
