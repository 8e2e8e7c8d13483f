import os

import pytest

from lastword.system.pinning import PinningError, choose_cpus, pin

ALLOWED = {*range(6), 8, 9}
MACHINE = {
    "cpu/present": "0-15",
    "cpu/online": "0-14",
    "node/node0/cpulist": "0-3,8-11",
    "node/node1/cpulist": "4-7",
    "node/node2/cpulist": "12-14",
    "node/node10/cpulist": "",
}


@pytest.fixture
def root(tmp_path):
    for name, content in MACHINE.items():
        path = tmp_path / "sys/devices/system" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n")
    return tmp_path


@pytest.mark.parametrize(
    ("cpu_list", "node", "cpus"),
    [
        ("0", None, {0}),
        ("0-3,8", None, {0, 1, 2, 3, 8}),
        (" 8, 0 - 2 ,\t1,\n", None, {0, 1, 2, 8}),
        ("0 2  4-5", None, {0, 2, 4, 5}),
        ("0-11:4", None, {0, 4, 8}),
        (None, 0, {0, 1, 2, 3, 8, 9}),
        (None, 1, {4, 5}),
        ("2-3,9", 0, {2, 3, 9}),
    ],
)
def test_cpus_are_chosen_by_list_and_by_node(root, cpu_list, node, cpus):
    assert choose_cpus(cpu_list, node, ALLOWED, root) == cpus


@pytest.mark.parametrize(
    "cpu_list", ["", " , ", "all", "0x3", "1.5", "-1", "1-", "0-2-4", "1:2", "0;1", "\u0663", "9" * 5000]
)
def test_a_malformed_list_gets_an_example(root, cpu_list):
    with pytest.raises(PinningError, match=r"^--cpus cannot take .{2,200}: list CPUs by number, as in 0-3,8"):
        choose_cpus(cpu_list, None, ALLOWED, root)


@pytest.mark.parametrize(
    ("cpu_list", "node", "complaint"),
    [
        ("3-1", None, "runs backwards: write 1-3"),
        ("0-4:0", None, "stride of 0: write 0-4"),
        ("0,16", None, "CPU 16, which does not exist: choose among 0-5,8-9"),
        ("15", None, "CPU 15, which is offline: choose among 0-5,8-9"),
        ("0-999999999", None, "CPU 6, which this process may not use"),
        ("3-4", 0, "CPU 4, which is not on NUMA node 0: choose among 0-3,8-9"),
        (None, 3, "node 3, which does not exist: choose among 0-1"),
        (None, 10, "node 10, which has no CPUs: choose among 0-1"),
        (None, 2, "has only CPUs that this process may not use (12-14): choose among 0-1"),
    ],
)
def test_an_impossible_choice_is_told_what_would_work(root, cpu_list, node, complaint):
    with pytest.raises(PinningError) as caught:
        choose_cpus(cpu_list, node, ALLOWED, root)
    assert complaint in str(caught.value)


def test_a_system_that_shows_no_nodes_can_still_take_a_list(tmp_path):
    assert choose_cpus("1", None, ALLOWED, tmp_path) == {1}
    with pytest.raises(PinningError, match="does not exist: use --cpus, within 0-5,8-9"):
        choose_cpus(None, 0, ALLOWED, tmp_path)


def test_a_system_with_no_affinity_is_told_to_set_threads(monkeypatch):
    monkeypatch.delattr(os, "sched_setaffinity", raising=False)
    with pytest.raises(PinningError, match=r"only Linux .* --threads"):
        pin("0", None)
