import json

import pytest
from click.testing import CliRunner

from benchmarks import report
from benchmarks.limits import READS, machine_limits
from benchmarks.overheads import step_times
from benchmarks.results import LIMITS, MACHINE, Result
from benchmarks.servers import Lastword
from lastword.bench.figures import FIRST_TOKEN, RATE
from lastword.bench.timing import Ask, Trace, follow_all


def save(path, load, figure, model="model", **rounds_of_sides):
    """A value of None is a measurement that failed."""
    for side, values in rounds_of_sides.items():
        for index, value in enumerate(values):
            Result(model, f"{path.name} {index}", load, side, {figure: value} if value else {}).append_to(
                path
            )
    return path


def last_cells(*paths, count):
    result = CliRunner().invoke(report.main, [*map(str, paths)])
    assert result.exit_code == 0, result.output
    return [cell.strip() for cell in result.output.splitlines()[-1].split("|")][-1 - count : -1]


def test_the_ratio_is_to_the_best_peer_within_each_round_of_all_files(tmp_path):
    first = save(tmp_path / "a", "1-stream", RATE, lastword=[100, 60], slow=[10, 10], fast=[50, 40])
    second = save(tmp_path / "b", "1-stream", RATE, lastword=[90, 500], slow=[10, 10], fast=[30, None])
    assert last_cells(first, second, count=2) == ["2.00 (1.50 to 3.00)", "1.6, met"]


def test_for_a_time_less_is_better(tmp_path):
    path = save(tmp_path / "a", "long-prompt", FIRST_TOKEN, lastword=[2], slow=[9], fast=[3])
    assert last_cells(path, count=2) == ["1.50", "1.6, missed"]


def test_a_model_or_a_precision_may_have_targets_of_its_own(tmp_path):
    path = save(tmp_path / "a", "1-stream", RATE, "SmolLM3-3B, int8, 2 threads", lastword=[7], peer=[5])
    assert last_cells(path, count=2) == ["1.40", "1.3, met"]
    path = save(tmp_path / "b", "1-stream", RATE, "SmolLM2-1.7B, int6, 2 threads", lastword=[7], peer=[5])
    assert last_cells(path, count=2) == ["1.40", "2, missed"]


def test_without_a_peer_there_is_no_verdict(tmp_path):
    assert last_cells(save(tmp_path / "a", "1-stream", RATE, lastword=[9]), count=3) == ["9.00", "", ""]


def test_our_share_of_a_limit(tmp_path):
    path = save(tmp_path / "a", LIMITS, READS, **{MACHINE: [28], "lastword": [21]})
    assert last_cells(path, count=3) == ["28.0", "21.0", "75.0"]


def test_a_file_of_something_else_is_named(tmp_path):
    (path := tmp_path / "a").write_text(json.dumps({"model": "x"}))
    assert f"line 1 of {path} is not a result" in CliRunner().invoke(report.main, [str(path)]).output


def test_steps_count_only_while_every_stream_is_decoding():
    log = "0 9 2 8 8\n10 13 2 1 0\n14 17 2 2 1\n20 21 1 1 1\n22 29 2 6 6\n40 41 2 1 1"
    traces = [Trace(0, [9.5, 35]), Trace(0, [5, 45])]
    assert step_times(log, traces) == pytest.approx((5, 3, 1.5, 0.5))


def test_the_timed_server_finds_the_parallel_part_of_decode_and_of_prefill(smollm_int8, tmp_path):
    entry = "benchmarks.timed_server", tmp_path / "runs"
    with Lastword(smollm_int8.parents[1], 2, entry) as server:
        for ask in (Ask(range(8), tokens=24, seed=0), Ask(range(10, 280), tokens=1, seed=0)):
            traces = follow_all(server, [ask])
            times = step_times((tmp_path / "runs").read_text(), traces)
            assert 0 < times.predicted < times.parallel < times.graph < times.whole


def test_the_limits_program_builds_and_runs():
    assert machine_limits(threads=1)[READS] > 0
