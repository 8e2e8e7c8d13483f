"""Real replicas behind real Envoy. Only addresses differ from what deploy/ ships."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest

from tests.interop.deployment import LOOPBACK, compose_services, flag_values, render, reserved_port
from tests.interop.fleet.envoy import Envoy, shipped_config
from tests.support.scripted import script
from tests.support.scripted_server import write_config, write_scripted_version
from tests.support.server import PATIENCE, SCRIPTED, Client, Server, finish, wait_for
from tests.support.smollm import ROOT

HELLO_WORLD = script(19556, 905, 2)
CALLERS = 8
ONE_SESSION = {"lastword-session": "one"}


def nodes_under(key, tree):
    """Every mapping in the tree that has this key."""
    if isinstance(tree, dict):
        if key in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from nodes_under(key, branch)


class Fleet(ExitStack):
    """The Compose file's replicas and its Envoy, as processes on loopback."""

    def __init__(self, folder, count=2):
        super().__init__()
        _, *self._flags = compose_services()["replica-1"]["command"]
        self._ports = {f"replica-{number + 1}": reserved_port() for number in range(count)}
        self.config = shipped_config()
        self.model = folder / "models/scripted"
        self.replicas = {}
        write_scripted_version(self.model / "1", step_seconds=0.01)

    def start(self, *flags):
        self._flags += flags
        for name in self._ports:
            self._start_replica(name)
        self.start_envoy()

    def start_envoy(self):
        endpoints = [(LOOPBACK, port) for port in self._ports.values()]
        self.envoy = self.enter_context(Envoy(self.config, endpoints))
        self.envoy.wait_for_healthy(len(endpoints))
        self.client = self.enter_context(Client(grpc.insecure_channel(self.envoy.address)))

    def restart(self, name):
        """As `docker compose restart` and a wait for health would. It does not ask what Envoy thinks."""
        self.replicas[name].process.terminate()
        assert self.replicas[name].process.wait(PATIENCE) == 0
        self._start_replica(name)

    def statistic(self, name):
        return self.envoy.statistic(name)

    def wait_for_health_checks(self):
        """Returns as a round of them ends, so that Envoy learns nothing more for a whole interval."""
        rounds = self.statistic("health_check.success") // len(self.replicas)
        wait_for(lambda: self.statistic("health_check.success") // len(self.replicas) > rounds)

    def _start_replica(self, name):
        here = ("--model-repository", self.model.parent, "--grpc-port", self._ports[name])
        self.replicas[name] = self.enter_context(Server(*self._flags, *here, command=SCRIPTED))


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
        yield fleet


@contextmanager
def load_on(client):
    """Calls without pause, holding each answer to the promise. Gives the list of outcomes so far."""
    outcomes, over = [], threading.Event()

    def keep_calling():
        while not over.is_set():
            try:
                answer = client.generate(prompt_token_ids=HELLO_WORLD)
                outcomes.append((answer.reason, answer.text))
            except grpc.RpcError as error:
                outcomes.append((error.code().name, error.details()))

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(keep_calling) for _ in range(CALLERS)]
        try:
            yield outcomes
        finally:
            over.set()
    for caller in callers:
        caller.result()


def failures_while_restarting(fleet, *names):
    with load_on(fleet.client) as outcomes:
        wait_for(lambda: len(outcomes) > 100)
        fleet.wait_for_health_checks()  # or one could take the replica out before any call reached it
        for name in names:
            fleet.restart(name)
        so_far = len(outcomes)
        wait_for(lambda: fleet.statistic("membership_healthy") == 2 and len(outcomes) > so_far + 100)
    failures = [outcome for outcome in outcomes if outcome != ("EOS", "Hello world")]
    print(f"{len(outcomes)} calls, {len(failures)} failed, {fleet.statistic('upstream_rq_retry')} retries")
    return failures


def test_a_rolling_restart_under_load_fails_no_call_and_needs_no_retry(fleet):
    fleet.start()
    assert failures_while_restarting(fleet, "replica-1", "replica-2") == []
    assert fleet.statistic("upstream_rq_retry") == 0


def test_with_no_drain_delay_retries_cover_the_loss_of_one_replica(fleet):
    fleet.start("--drain-delay-seconds=0")
    assert failures_while_restarting(fleet, "replica-1") == []
    assert fleet.statistic("upstream_rq_retry") > 0


def test_with_no_drain_delay_and_no_retries_calls_fail(fleet):
    for route in list(nodes_under("retry_policy", fleet.config)):
        del route["retry_policy"]
    fleet.start("--drain-delay-seconds=0")
    assert "UNAVAILABLE" in dict(failures_while_restarting(fleet, "replica-1"))


def test_an_answer_outlasts_both_the_drain_delay_and_envoys_default_timeout(fleet):
    fleet.start()
    call = fleet.client.call(prompt_token_ids=script(), max_tokens=60000, time_limit={"seconds": 16})
    started = next(call)
    for replica in fleet.replicas.values():
        replica.process.terminate()
    assert finish(call, started).reason == "TIME_LIMIT"


def test_an_answer_that_outlasts_the_drain_ends_once_and_is_not_retried(fleet):
    fleet.start("--drain-delay-seconds=0", "--drain-seconds=0")
    call = fleet.client.call(prompt_token_ids=script(), max_tokens=60000)
    so_far = next(call), next(call)
    for replica in fleet.replicas.values():
        replica.process.terminate()
    assert finish(call, *so_far).reason == "SHUTDOWN"
    assert fleet.statistic("upstream_rq_retry") == 0


def test_a_full_queue_reaches_the_client_with_its_pushback(fleet):
    write_config(fleet.model, "max_batch_size: 1", max_queue_size=0)
    fleet.start()
    held = [each.call(prompt_token_ids=script(), max_tokens=60000) for each in fleet.replicas.values()]
    for call in held:
        next(call)
    refusal = fleet.client.refusal(prompt_token_ids=HELLO_WORLD)
    assert refusal.code == "RESOURCE_EXHAUSTED"
    assert int(refusal.trailers["grpc-retry-pushback-ms"]) > 0
    assert fleet.statistic("upstream_rq_retry") == 0


def test_a_session_whose_replica_is_full_goes_to_another(fleet):
    write_config(fleet.model, "max_batch_size: 1", max_queue_size=0)
    fleet.start()
    session = fleet.client.with_headers(**ONE_SESSION)
    held = [session.call(prompt_token_ids=script(), max_tokens=60000) for _ in fleet.replicas]
    assert all(next(call).HasField("started") for call in held)
    assert int(session.refusal(prompt_token_ids=HELLO_WORLD).trailers["grpc-retry-pushback-ms"]) > 0


@pytest.fixture
def three(tmp_path):
    with Fleet(tmp_path, count=3) as fleet:
        yield fleet


def with_and_without_sessions(client):
    return [client] * 20 + [client.with_headers(**{"lastword-session": str(each)}) for each in range(20)]


def test_calls_find_the_only_replica_that_has_their_version_even_if_it_is_busy(three):
    three.start("--model-control-mode=explicit", "--load-model=*")
    write_scripted_version(three.model / "2", step_seconds=0.005)
    ahead = three.replicas["replica-3"]
    ahead.ask("LoadModel", model="scripted")
    busy = three.client.call(model_version=2, prompt_token_ids=script(), max_tokens=60000)
    fingerprint = next(busy).started.fingerprint
    resume = {"resume": {"fingerprint": fingerprint}, "sampling": {"seed": 1}}
    for client in with_and_without_sessions(three.client):
        for wish in ({"model_version": 2}, resume):
            assert client.generate(prompt_token_ids=HELLO_WORLD, **wish).started.model_version == 2
    assert three.client.refusal(model="absent", prompt="Hi").reason == "MODEL_NOT_FOUND"


def test_unready_replicas_get_no_calls_even_if_they_are_most(three):
    three.start("--drain-delay-seconds=3600")
    ready, *unready = three.replicas.values()
    for replica in unready:
        replica.process.terminate()
    three.envoy.wait_for_healthy(1)

    def all_reach_the_ready_one():
        before = ready.metric("lastword_requests_total")
        for client in with_and_without_sessions(three.client):
            client.generate(prompt_token_ids=HELLO_WORLD)
        return ready.metric("lastword_requests_total") - before >= 40

    wait_for(all_reach_the_ready_one)  # Envoy's workers, and the metric, are a moment behind


def share_from_cache(client, title):
    """Of the tokens that 30 chats at once send again, having sent or been given them in the turn before."""
    words = (ROOT / "tests/data/prose.txt").read_text().split()

    def chat(number):
        session = client.with_headers(**{"lastword-session": f"{title}-{number}"})
        messages = [{"role": "system", "content": f"{number} {title}"}]  # so that chats share no block
        usages = []
        for turn in range(5):
            messages.append({"role": "user", "content": " ".join(words[number + 60 * turn :][:60])})
            answer = session.generate(messages=messages, max_tokens=10)
            messages.append({"role": "assistant", "content": answer.text})
            usages.append(answer.done.usage)
        reusable = sum(usage.prompt_token_count + usage.completion_token_count for usage in usages[:-1])
        return sum(usage.cached_token_count for usage in usages[1:]), reusable

    with ThreadPoolExecutor(30) as pool:
        cached, reusable = map(sum, zip(*pool.map(chat, range(30)), strict=True))
    print(f"{title}: {cached} of {reusable} reusable tokens came from a cache, {cached / reusable:.1%}")
    return cached / reusable


def test_a_conversation_stays_with_its_cache(three):
    three.start()
    by_session = share_from_cache(three.client, "sessions")
    assert sum(bool(each.metric("lastword_requests_total")) for each in three.replicas.values()) > 1
    for cluster in nodes_under("lb_policy", three.config):
        cluster["lb_policy"] = "ROUND_ROBIN"
    three.start_envoy()
    in_turn = share_from_cache(three.client, "round-robin")
    assert by_session >= 0.9 > in_turn


def test_the_drain_delay_covers_two_health_checks():
    checks = list(nodes_under("grpc_health_check", shipped_config()))
    delay = float(flag_values(compose_services()["replica-1"]["command"])["--drain-delay-seconds"])
    intervals = [check[key] for check in checks for key in ("interval", "no_traffic_interval")]
    assert delay >= 2 * max(float(interval.removesuffix("s")) for interval in intervals)


def test_istio_hashes_and_retries_as_envoy_does():
    """But for `retriable-headers`, which Istio cannot set."""
    objects = render(istio={"enabled": True})
    ours = [node["retry_policy"]["retry_on"] for node in nodes_under("retry_policy", shipped_config())]
    with_session, without = routes = objects["VirtualService/lastword"]["spec"]["http"]
    assert [route["retries"]["retryOn"] + ",retriable-headers" for route in routes] == ours
    rule = objects["DestinationRule/lastword"]["spec"]
    (subset,), (match,) = rule["subsets"], with_session["match"]
    assert [route["route"][0]["destination"].get("subset") for route in routes] == [subset["name"], None]
    hashed = subset["trafficPolicy"]["loadBalancer"]["consistentHash"]["httpHeaderName"]
    assert [hashed] == list(match["headers"]) == list(ONE_SESSION)
    assert ("match" in without, rule["trafficPolicy"]["loadBalancer"]) == (False, {"simple": "LEAST_REQUEST"})
