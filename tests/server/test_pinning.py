import os
from pathlib import Path

import psutil
import pytest

from tests.support.scripted_server import scripted_server
from tests.support.server import Server, run_lastword

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux can pin threads")


def affinities(server):
    threads = psutil.Process(server.process.pid).threads()
    return {frozenset(os.sched_getaffinity(thread.id)) for thread in threads}


def test_every_thread_is_pinned_and_their_number_follows(smollm_int8):
    cpu = max(os.sched_getaffinity(0))
    with Server("--model-repository", smollm_int8.parents[1], "--cpus", cpu) as server:
        assert server.generate(prompt="Hi", max_tokens=2).ids
        assert affinities(server) == {frozenset([cpu])}
        assert "with 1 threads" in server.log
        assert f"pinned to CPUs {cpu}\n" in server.log


def test_threads_that_began_before_the_command_are_pinned_too(tmp_path):
    """The scripted server imports NumPy first, whose BLAS starts threads."""
    cpu = min(os.sched_getaffinity(0))
    env = {"LASTWORD_CPUS": f"{cpu}-{cpu}, {cpu}", "OPENBLAS_NUM_THREADS": "2"}
    with scripted_server(tmp_path, "--threads", 2, env=env) as server:
        assert affinities(server) == {frozenset([cpu])}
        assert "lower --threads to 1" in server.log


def test_a_node_gives_its_own_cpus(tmp_path):
    allowed = os.sched_getaffinity(0)
    if not (node := next(Path(f"/sys/devices/system/cpu/cpu{min(allowed)}").glob("node*"), None)):
        pytest.skip("this system shows no NUMA nodes")
    with scripted_server(tmp_path, env={"LASTWORD_NUMA_NODE": node.name.removeprefix("node")}) as server:
        assert affinities(server) == {frozenset(cpu for cpu in allowed if (node / f"cpu{cpu}").exists())}
        assert "pinned to CPUs" in server.log


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--cpus", ""], "as in 0-3,8"),
        (["--cpus", "99999"], "CPU 99999, which does not exist: choose among"),
        (["--numa-node", 99999], "node 99999, which does not exist"),
    ],
)
def test_an_impossible_choice_stops_the_server(tmp_path, flags, complaint):
    result = run_lastword("serve", "--model-repository", tmp_path, *flags)
    assert (result.returncode, complaint in result.stderr) == (2, True)
