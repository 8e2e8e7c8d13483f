import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.smollm import ROOT

LOCK = (ROOT / "constraints.txt").read_text()


def test_the_lock_pins_all_that_make_test_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = re.findall(r"^([\w-]+)==(\S+)", LOCK, re.MULTILINE)
    for wanted in map(Requirement, (*project["dependencies"], *extras["dev"], *extras["otel"])):
        versions = [version for name, version in pins if name == canonicalize_name(wanted.name)]
        is_met = versions and all(version in wanted.specifier for version in versions)
        assert is_met or wanted.name == "lastword", f"run `make lock` for {wanted}"


def test_the_lock_names_no_host_or_path():
    assert "/" not in LOCK
