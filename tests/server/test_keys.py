"""Nothing becomes a key by accident, a removed key is dead, and a key sees only its own requests."""

import base64
import os
import random
import string
import uuid

import pytest

from lastword.app.key_lines import read_key_file, read_key_flags
from lastword.service.keys import digest_of
from tests.support.gateway import Gateway, write_model
from tests.support.scripted_server import scripted_server
from tests.support.server import SCRIPTED, refusal_of, run_lastword

KEY, OTHER, ADMIN = "9f2c41e07ab35d68", "5be1d07c93aa41f2", "c0a7e5513fd9b824"

HEADINGS = (
    *("Name Key", "API keys", "NAME\tKEY", "[keys]", "keys:", "[", "]", "{", "---", "=====", "```", "EOF"),
    *("Production", "ProductionAPIKeys", "LASTWORD_API_KEYS", "billing-service-prod", "k8s-keys", "team1"),
    *("Keys 2024", "keys2024", "Updated 2024-05-01", "Version 1.0", "Contact ops-team@example.com"),
    *("name,key", "null", "changeme", "YOUR_API_KEY_HERE", "<key>", "${API_KEY}", "$API_KEY", "API_KEY="),
    *("Name SHA256", "Auth0Keys", "Host node123", "Rotated 29Dec2026", "sk-XXXXXXXXXXXXXXXXXXXX"),
    *("do-not-commit-this-file-to-git", "your-api-key-goes-right-here"),
)
OTHER_FORMATS = (
    *('"KEY"', "'KEY'", "“KEY”", 'bob "KEY"', '"KEY",', '["KEY"]', '{"bob":"KEY"}', '"bob": "KEY"', "- KEY"),
    *("bob=KEY", "bob = KEY", "export BOB=KEY", "bob:KEY", "bob,KEY", "bob, KEY", "bob;KEY", "|bob|KEY|"),
    *("k1,k2", "KEY,KEY", "-- KEY", "--KEY", "% KEY", "%KEY", "* KEY", "!KEY", "' KEY", "<!-- KEY -->"),
    *("KEY # bob", "KEY //bob", "bob KEY ; revoked", "//KEY", "bob KEY\u200b"),
)
SWAPPED = (
    *("SECRET123 carol", "KEY carol", "KEY user001", "KEY KEY", "KEY billing-for-the-whole-team"),
    *("SECRET123 customer123", "SECRET123 customer12345", "correct-horse-battery-staple user123"),
)
COMMENTS = ("# KEY", "#bob KEY", ";bob KEY", "; KEY", "// KEY", "//bob KEY", "REM KEY", "# a\u2028KEY")


def read(text):
    keys, complaints = read_key_file(
        text.replace("KEY", KEY) if text not in HEADINGS else text, is_admin=False
    )
    return [(key.name, key.digest) for key in keys], complaints


@pytest.mark.parametrize("line", HEADINGS + OTHER_FORMATS + SWAPPED)
def test_a_line_that_may_be_something_else_is_no_key_and_is_named_by_its_number(line):
    keys, [complaint] = read(line)
    assert (keys, complaint[:7]) == ([], "line 1 ")
    assert not any(secret in complaint for secret in (KEY, "SECRET123"))


@pytest.mark.parametrize("line", COMMENTS)
def test_a_comment_holds_no_key(line):
    assert read(line) == ([], [])


def test_a_key_inside_a_block_comment_is_none():
    assert read(f"{OTHER}\n/*\nKEY\n*/")[0] == [("", digest_of(OTHER))]


def test_keys_as_tools_and_people_make_them_are_read():
    rng = random.Random(0)
    secrets = ["s3cret", "token-abc123", "correct-horse-battery-staple", "Tr0ub4dor&3"]
    for _ in range(200):
        data = rng.randbytes(16)
        secrets += [data[:8].hex(), f"sk-{data.hex()}", str(uuid.UUID(bytes=data))]
        secrets += [base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode().rstrip("=")]
        secrets += ["".join(rng.choices(string.ascii_letters, k=32))]
    for secret in secrets:
        for name in ("billing", "k8s-team-2", "josé@example.com", "bob" if secret.startswith("//") else ""):
            assert read_key_file(f" {name}\t{secret} ", is_admin=False)[0][0].digest == digest_of(secret)


@pytest.mark.parametrize("values", [["k"], ["EMPTY"], ["k1", "k2"], ["dev secret"], [KEY, f" bob {OTHER}\n"]])
def test_a_flag_may_hold_a_plain_word(values):
    assert [key.digest for key in read_key_flags(values)] == [digest_of(v.split()[-1]) for v in values]


@pytest.mark.parametrize(
    "value", ["", f"bob,{KEY}", "SECRET123 carol", f"{KEY}\n{OTHER}", f'"{KEY}"', "$(API_KEY)", f"{KEY},"]
)
def test_a_variable_that_is_empty_or_ambiguous_stops_the_start(tmp_path, value):
    variables = os.environ | {"LASTWORD_API_KEY": value}
    result = run_lastword("serve", "--model-repository", tmp_path, env=variables)
    assert (result.returncode > 0, "LASTWORD_API_KEY" in result.stderr) == (True, True)
    assert not any(secret in result.stderr for secret in (KEY, "SECRET123"))


def using(server, key):
    return server.with_headers(authorization=f"Bearer {key}")


def test_a_removed_key_is_dead_and_the_server_stays_closed_whatever_is_left(tmp_path):
    (path := tmp_path / "keys").write_text(f"{KEY}\n{OTHER}")
    (admins := tmp_path / "admins").write_text(ADMIN)
    with scripted_server(
        tmp_path / "repository", "--api-key-file", path, "--admin-key-file", admins
    ) as server:

        def assert_out(*keys):
            for client in (server, *(using(server, key) for key in keys)):
                assert refusal_of(client.models).code == "UNAUTHENTICATED"
                assert refusal_of(lambda c=client: c.ask("UnloadModel")).code == "UNAUTHENTICATED"

        path.write_text(f"API keys\n{OTHER}")
        server.wait_for_log("line 1 reads as a heading")
        assert_out(KEY, "keys")
        assert using(server, OTHER).models()

        path.write_text(f"# {OTHER}")
        admins.unlink()
        server.wait_for_log("no key in it")
        server.wait_for_log("No such file")
        assert_out(OTHER, ADMIN)

        path.write_text(KEY)
        server.wait_for_log("keys again")
        assert using(server, KEY).models()

        path.write_bytes(b"\xff")
        server.wait_for_log("not text")
        assert_out(KEY)
        assert not any(key in server.log for key in (KEY, OTHER, ADMIN))


def test_keys_from_a_pipe_stay_valid(tmp_path):
    write_model(tmp_path / "repository/model")
    (admins := tmp_path / "admins").write_text(ADMIN)
    command = ("bash", "-c", f'exec "$@" --api-key-file <(echo {KEY})', "bash", *SCRIPTED)
    with Gateway(tmp_path / "repository", "--admin-key-file", admins, command=command) as server:
        admins.write_text(OTHER)
        server.wait_for_log("admins again")
        assert using(server, KEY).models()


def test_a_key_sees_the_totals_and_its_own_requests_and_an_admin_sees_all(tmp_path):
    write_model(tmp_path / "repository/model", "max_batch_size: 2", step_seconds=0.01)
    (admins := tmp_path / "admins").write_text(ADMIN)
    flags = ("--api-key", KEY, "--api-key", OTHER, "--admin-key-file", admins)
    with Gateway(tmp_path / "repository", *flags) as server:
        calls = [
            using(server, key).call(request_id=name, prompt="Hi", max_tokens=60000)
            for name, key in (("mine", KEY), ("theirs", OTHER))
        ]
        assert all(next(call).HasField("started") for call in calls)
        loads = [using(server, key).ask("GetLoad") for key in (KEY, ADMIN)]
        assert [load.running_request_count for load in loads] == [2, 2]
        assert [sorted(s.request_id for s in load.sequences) for load in loads] == [
            ["mine"],
            ["mine", "theirs"],
        ]

        slots = server.fetch("/slots", headers={"Authorization": f"Bearer {KEY}"})
        assert ([slot["is_processing"] for slot in slots.json], b"theirs" in slots.data) == (
            [True, True],
            False,
        )
