import platform
from pathlib import Path

import pytest

NEEDS = {
    "avx512": {"avx2", "fma", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"},
    "avxvnni": {"avx2", "fma", "avx_vnni"},
    "avx2": {"avx2", "fma"},
    "neon": {"asimddp"},
    "portable": set(),
}


@pytest.mark.skipif(platform.system() != "Linux", reason="it reads /proc")
def test_the_fastest_that_the_cpu_has_is_used(kernels):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    present = [name for name, needs in NEEDS.items() if needs <= flags]
    assert (kernels.instruction_sets, kernels.instruction_set) == (present, present[0])
