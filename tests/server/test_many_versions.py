"""A server that has seen many rollouts holds no more than one that has seen a few."""

import re
import sys

import pytest

from benchmarks.soak import census
from lastword.convert.pull import pull
from tests.support.encoders import write_bert
from tests.support.server import Server


@pytest.mark.skipif(sys.platform != "linux", reason="the census reads /proc")
def test_a_replaced_version_leaves_nothing_behind_though_its_folder_stays(tmp_path):
    first = pull(str(write_bert(tmp_path / "source")), tmp_path / "models/model")
    (first / "DIGESTS.sha256").unlink()
    for index in range(20):
        (first / f"notes-{index}").touch()

    def allocations_after(numbers):
        for number in numbers:
            first.with_name(str(number)).symlink_to(first)
            server.ask("LoadModel", model="model")
            server.wait_for_log(f"model:{number - 1} is unloaded")
            server.embed(texts=["a"])
        return census.ask(server.process, tmp_path / "census").python_blocks

    flags = ("--model-repository", tmp_path / "models", "--model-control-mode=explicit", "--load-model=*")
    with Server(
        *flags, command=census.COMMAND, env={census.PATH_VARIABLE: str(tmp_path / "census")}
    ) as server:
        before = allocations_after(range(2, 7))
        assert allocations_after(range(7, 27)) - before < 600  # Python's free lists take a few hundred
        assert set(re.findall(r'version="(\d+)"', server.probe("/metrics")[1])) == {"24", "25", "26"}
        assert server.metric("lastword_requests_total", method="Embed") == 3
