"""A short soak, and that a soak can fail."""

from benchmarks.soak import rounds
from benchmarks.soak.census import leaks
from tests.support.gateway import ROUTES
from tests.support.planted_faults import PLANTED
from tests.support.server import wait_for


def test_a_short_soak_finds_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_BURST_SECONDS", 1)
    with rounds.soaking(tmp_path) as soak:
        for index, load in enumerate(4 * ["choices", "reranks"]):
            assert soak.run_round(range(250 * index, 250 * (index + 1)), load) == []
    assert list(leaks(soak.censuses)) == []
    assert set(soak.books.routes) > {*ROUTES, "Generate", "Embed", "Rerank", "ModelInfer", "ModelStreamInfer"}
    assert set(soak.books.outcomes) > {"EOS", "MAX_TOKENS", "STOP_STRING", "STOP_TOKEN", "TIME_LIMIT", "left"}


def test_large_requests_that_are_refused_as_they_arrive_are_freed(tmp_path):
    with rounds.soaking(tmp_path) as soak:
        for index, load in enumerate([None, "open-streams", "largest-chats", "open-streams", "large-probes"]):
            assert soak.run_round(range(100 * index, 100 * (index + 1)), load) == []
        # Those whose callers have just left are freed one by one.
        most = soak.censuses[0].malloc_kilobytes + 10_000  # less than one more
        wait_for(lambda: soak.take_census().malloc_kilobytes < most)


def test_it_finds_faults_that_were_planted(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_LOOKS", 2)  # these will never clear
    with rounds.soaking(tmp_path, PLANTED) as soak:
        problems = [
            each for start in range(0, 800, 200) for each in soak.run_round(range(start, start + 200), None)
        ]
    found = "\n".join([*problems, *leaks(soak.censuses)])
    for sign in (
        "python_blocks rose",
        "Heard(reason='EOS'",
        "no such call open, but the log has",
        "the metrics have",
        "an idle server has the load unread_bytes",
    ):
        assert sign in found
