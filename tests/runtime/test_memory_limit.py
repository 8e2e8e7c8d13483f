import psutil
import pytest

from lastword.core.errors import ModelError
from lastword.runtime import cache_budget
from lastword.runtime.memory import memory_limit
from tests.support.decoders import build, load

MIB = 1 << 20


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, None),
        ({"sys/fs/cgroup/memory.max": "max"}, None),
        ({"sys/fs/cgroup/memory.max": "5000"}, 5000),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/memory.max": "6000"}, 6000),
        ({"sys/fs/cgroup/memory/memory.limit_in_bytes": "7000"}, 7000),
        ({"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
)
def test_memory_is_the_machines_unless_a_cgroup_allows_less(tmp_path, files, limit):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert memory_limit(tmp_path) == pytest.approx(limit or psutil.virtual_memory().total, rel=0.01)


@pytest.mark.parametrize("lowered", [False, True], ids=["plain", "paged"])
@pytest.mark.parametrize("megabytes", [None, 1 << 20], ids=["default", "configured"])
def test_a_cache_larger_than_memory_is_cut_to_fit_but_keeps_a_context(
    tmp_path, kernels, monkeypatch, caplog, megabytes, lowered
):
    def loaded_within(limit):
        monkeypatch.setattr(cache_budget, "memory_limit", lambda: limit)
        return load(folder, kernels if lowered else None, megabytes=megabytes, context=128)

    folder = build(tmp_path)
    loaded = loaded_within(512 * MIB)
    assert (
        100 * MIB < loaded.decoder.cache.token_capacity * loaded.signature.cache_bytes_per_token < 256 * MIB
    )
    assert "do not fit in 512 MiB of memory" in caplog.text
    assert loaded_within(MIB).decoder.cache.token_capacity == 128


def test_weights_larger_than_memory_are_refused_before_they_are_read(tmp_path, kernels, monkeypatch):
    monkeypatch.setattr(cache_budget, "memory_limit", lambda: 1000)
    with pytest.raises(ModelError, match="of memory: pull it at a lower precision"):
        load(build(tmp_path), kernels)
