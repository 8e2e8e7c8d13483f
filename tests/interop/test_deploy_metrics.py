"""The dashboard's and the autoscaler's queries, put to a real Prometheus that scrapes a real server."""

import functools
import json
import math
import re
import subprocess
import time
from urllib.parse import urlencode

import pytest
import yaml

from tests.interop.deployment import DEPLOY, LOOPBACK, http_get, render, reserved_port
from tests.interop.tools import conda
from tests.support.scripted import script
from tests.support.scripted_server import write_scripted_version
from tests.support.server import SCRIPTED, Server, wait_for

DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
POD = {"namespace": "default", "pod": "lastword-1"}
VARIABLES = {"$job": "replicas", "$model": "scripted", "$__rate_interval": "10m"}


def start_prometheus(folder, port, target_port):
    pod = {"targets": [f"{LOOPBACK}:{target_port}"], "labels": POD}
    job = {"job_name": "replicas", "static_configs": [pod]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    program = conda("prometheus", "prometheus=2.34") / "bin/prometheus"
    return subprocess.Popen(
        [program, f"--web.listen-address={LOOPBACK}:{port}", "--log.level=warn"], cwd=folder
    )


def wait_until_counted(server, count):
    """A caller has its reply a moment before the metrics show it."""
    wanted = {"requests_total": count, "refusals_total": count, "requests_running": 0}
    wait_for(lambda: {name: server.metric(f"lastword_{name}") for name in wanted} == wanted)


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    """Evaluates PromQL over a server that has answered and refused between scrapes."""
    folder = tmp_path_factory.mktemp("metrics")
    write_scripted_version(folder / "models/scripted/1", step_seconds=0.01)
    port, metrics_port = reserved_port(), reserved_port()

    def query(expression, **options):
        expression = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], expression)
        status, body = http_get(port, "/api/v1/query?" + urlencode({"query": expression, **options}))
        assert status == 200, body
        return json.loads(body)["data"]["result"]

    def next_scrape():
        """The time of one that began after this call, and succeeded."""
        later = f"timestamp(lastword_model_ready) > {time.time()}"
        return wait_for(lambda: query(later))[0]["value"][1]

    with Server(
        "--model-repository", folder / "models", "--metrics-port", metrics_port, command=SCRIPTED
    ) as server:
        prometheus = start_prometheus(folder, port, metrics_port)
        try:
            wait_for(lambda: http_get(port, "/-/ready")[0] == 200)
            for count in (1, 2):  # a rate needs two samples
                server.generate(prompt_token_ids=script(length=40), max_tokens=10)
                server.refusal(model="scripted", prompt="Hello", max_tokens=0)
                wait_until_counted(server, count)
                scraped_at = next_scrape()
            # A later scrape may time out, and then no series has a value until the one after it.
            yield functools.partial(query, time=scraped_at)
        finally:
            prometheus.terminate()
            prometheus.wait()


@pytest.mark.parametrize("title", PANELS)
def test_every_line_of_a_panel_has_a_value_and_a_legend(query, title):
    for target in PANELS[title]["targets"]:
        (series,) = query(target["expr"])
        assert math.isfinite(float(series["value"][1]))
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series["metric"])


def test_the_dashboards_menus_have_entries(query):
    _, *menus = DASHBOARD["templating"]["list"]
    for menu in menus:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", menu["query"]).groups()
        assert [series["metric"][label] for series in query(selector)] == [VARIABLES[f"${menu['name']}"]]


def test_the_adapters_rule_gives_the_autoscaler_one_value_for_each_pod(query):
    (rule,) = yaml.safe_load((DEPLOY / "helm/prometheus-adapter.yaml").read_text())["rules"]["custom"]
    autoscaler = render(autoscaling={"enabled": True})["HorizontalPodAutoscaler/lastword"]
    names = {metric["pods"]["metric"]["name"] for metric in autoscaler["spec"]["metrics"]}
    assert {series["metric"]["__name__"] for series in query(rule["seriesQuery"])} == names
    assert rule["resources"]["overrides"].keys() == POD.keys()
    for name in names:
        words = {"Series": name, "LabelMatchers": 'namespace="default",pod=~"lastword-1"', "GroupBy": "pod"}
        (series,) = query(
            re.sub(r"<<\.(\w+)>>", lambda word, words=words: words[word[1]], rule["metricsQuery"])
        )
        assert (series["metric"], float(series["value"][1]) < 1) == ({"pod": "lastword-1"}, True)
