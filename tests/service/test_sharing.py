"""Budgets, turns and the threads that prepare requests, with no server."""

import asyncio
import contextlib
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from lastword.rpc.bursts import Bursts
from lastword.service.budget import Budget, Turns
from lastword.service.preparation import Preparation
from lastword.system.stopping import Stopped, Watch, may_stop
from lastword.text.grammar import grammars, trial
from tests.support.server import PATIENCE, wait_for


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario, PATIENCE))


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


def test_one_key_gets_half_and_the_next_half_of_the_rest():
    budget = Budget(16, "things")
    for key in "abcde":
        while budget.has_room(key):
            budget.add(key, 1)
    assert budget.held == {"a": 8, "b": 4, "c": 2, "d": 1, "e": 1}


def test_keys_take_turns_and_one_who_leaves_takes_none():
    order = []

    async def use(turns, name):
        async with turns.turn(name[0]):
            order.append(name)
            await asyncio.sleep(0)

    async def scenario():
        turns = Turns(1)
        await turns.take("z")
        tasks = {name: asyncio.create_task(use(turns, name)) for name in ("a1", "a2", "a3", "b1", "b2", "c1")}
        await asyncio.sleep(0)
        tasks["b2"].cancel()
        turns.give_back("z")
        tasks["a1"].cancel()  # just as its turn comes
        await asyncio.wait(tasks.values())
        assert not turns.is_wanted
        await turns.take("z")

    run(scenario())
    assert order == ["b1", "c1", "a2", "a3"]


def test_a_burst_waits_for_its_end_only_where_another_key_calls():
    async def is_held_back(bursts, key):
        waiting = asyncio.create_task(bursts.wait_out(key))
        await asyncio.sleep(0)
        was_held = not waiting.done()
        await waiting
        return was_held

    async def scenario():
        bursts = Bursts()
        with ExitStack() as served:
            for _ in range(100):
                served.enter_context(bursts.serving(b"a"))
            assert [await is_held_back(bursts, key) for key in (b"a", b"b", b"a")] == [False, False, True]
        assert not await is_held_back(bursts, b"a")

    run(scenario())


def test_a_steady_flow_of_calls_is_held_only_for_a_moment_and_a_slow_one_never(monkeypatch):
    async def calls_until_the_first_is_let_in(seconds_apart, each_look):
        async def look(_):
            nonlocal now
            for _ in range(each_look):
                now += seconds_apart
                calls.append(asyncio.create_task(bursts.wait_out(b"a")))
            await pause(0)

        bursts, now, calls = Bursts(), 0, []
        monkeypatch.setattr("lastword.rpc.bursts.time", SimpleNamespace(monotonic=lambda: now))
        with ExitStack() as served, monkeypatch.context() as patch:
            for _ in range(100):
                now += seconds_apart
                await bursts.wait_out(b"a")
                served.enter_context(bursts.serving(b"a"))
            await bursts.wait_out(b"b")
            patch.setattr(asyncio, "sleep", look)
            await bursts.wait_out(b"a")
        return len(calls)

    pause = asyncio.sleep
    flows = (0.1, 1), (0.005, 5), (0.00025, 100)
    assert [run(calls_until_the_first_is_let_in(*flow)) for flow in flows] == [0, 2 * 5, 80 * 100]


class Endless:
    """Work that says it is long, and counts the threads that it is on."""

    def __init__(self):
        self.threads = set()

    def __call__(self):
        self.threads.add(threading.get_ident())
        try:
            while True:
                may_stop(1)
                time.sleep(0.001)
        finally:
            self.threads.remove(threading.get_ident())


def test_long_work_delays_no_quick_work_nor_another_key_and_stops_when_its_caller_leaves():
    async def scenario():
        preparation, endless = Preparation(), Endless()
        hogs = [asyncio.create_task(preparation.run("a", endless, is_long=False)) for _ in range(60)]
        await until(lambda: len(endless.threads) == 2)
        assert await preparation.run("a", lambda: "quick", is_long=False) == "quick"
        assert await preparation.run("b", lambda: may_stop(1) or "long", is_long=False) == "long"
        assert not any(hog.done() for hog in hogs)
        for hog in hogs:
            hog.cancel()
        await until(lambda: not endless.threads)
        assert await preparation.run("a", lambda: "long", is_long=True) == "long"

    run(scenario())


def test_a_deadline_stops_long_work():
    async def scenario():
        endless = Endless()
        with pytest.raises(TimeoutError):
            await Preparation().run("a", endless, is_long=False, deadline=time.monotonic() + 0.05)
        await until(lambda: not endless.threads)

    run(scenario())


def large_source(name):
    properties = {f"{name}{index}": {"type": "string"} for index in range(2000)}
    return grammars.from_schema({"type": "object", "properties": properties}).source


def trial_processes():
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return {child for child in children if trial.__name__ in child.cmdline()}


def test_the_process_that_tries_a_grammar_is_stopped_too():
    trial.safely_translated(large_source("first"))
    watch, [spare] = Watch(), trial_processes()

    def stop_once_it_runs():
        wait_for(lambda: len(psutil.Process().children()) > child_count)
        watch.stop()

    child_count = len(psutil.Process().children())
    threading.Thread(target=stop_once_it_runs).start()
    with pytest.raises(Stopped):
        watch.run(lambda: trial.safely_translated(large_source("second")))
    assert not spare.is_running()
    assert len(trial_processes()) == 1


def test_a_spare_process_that_has_died_refuses_no_grammar():
    expected = trial.safely_translated(large_source("any"))
    [spare] = trial_processes()
    spare.kill()
    wait_for(lambda: spare.status() == psutil.STATUS_ZOMBIE)
    assert trial.safely_translated(large_source("any")) == expected


def test_the_spare_process_ends_with_its_server():
    program = f"import psutil, sys, {trial.__name__} as trial; trial.safely_translated(sys.stdin.read())"
    program += "; print(*(child.pid for child in psutil.Process().children()))"
    pid = int(subprocess.check_output([sys.executable, "-c", program], input=large_source("any").encode()))
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
