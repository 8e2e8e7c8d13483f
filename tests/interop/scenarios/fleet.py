"""What came of the drill in tests/interop/fleet/. `pytest -s` on this file prints the figures."""

import json
import os
import sys

import pytest

from tests.interop import clients
from tests.interop.fleet import envoy, network
from tests.interop.tools import attempt
from tests.support.smollm import ROOT

FLEET_LANGUAGES = ("python", "go", "typescript", "java")
LIGHT_JVM = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx128m"}


@pytest.fixture(scope="module")
def fleet_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    # The drill has no network, so all is built and installed first.
    drivers = {language: clients.load(language).driver() for language in FLEET_LANGUAGES}
    envoy.command()
    prefix, kind = (network.CONFINED, "namespaces") if network.allows_namespaces() else ((), "relays")
    command = (*prefix, sys.executable, "-m", "tests.interop.fleet.drill", folder, kind)
    result = attempt(*command, input=json.dumps(drivers), cwd=ROOT, env=os.environ | LIGHT_JVM)
    (folder / "replicas.log").write_text(result.stdout)
    assert result.returncode == 0, f"see {folder}/replicas.log\n{result.stderr}"
    report = json.loads((folder / "report.json").read_text())
    print(f"\n{report['calls']} calls over {kind}. Seconds until the last call that was hit had ended:")
    for name, seconds in report["seconds_to_finish"].items():
        slowest = {
            route: max(seconds[each] for each in seconds if route in each) for route in ("envoy", "direct")
        }
        print(
            f"{name:26} {len(seconds)} hit, {slowest['envoy']:4.1f} by Envoy, {slowest['direct']:4.1f} direct"
        )
    return report


def test_in_a_fleet_every_call_gives_what_an_undisturbed_one_does(fleet_report):
    assert fleet_report["failures"] == []


def test_in_a_fleet_the_calls_on_a_silent_replica_end_elsewhere_within_30_seconds(fleet_report):
    seconds = fleet_report["seconds_to_finish"]["cut off"]
    assert {caller: each for caller, each in seconds.items() if each > 30} == {}
