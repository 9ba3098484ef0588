"""The chaos run in short, and that each of its checks can fail."""

import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from benchmarks.chaos import verdict
from benchmarks.chaos.layout import DEPLOY, NGINX
from benchmarks.chaos.load import Tally
from tests.support import missing
from tests.support.family import alive


@pytest.mark.timeout(400)
def test_nothing_is_lost_or_repeated_under_every_fault():
    if not NGINX:
        missing("nginx")
    options = "--calls 1000 --users 20 --pause 0.3 --failovers 1 --limit 360"
    command = [sys.executable, "-m", "benchmarks.chaos", *options.split()]
    ended = subprocess.run(command, cwd=DEPLOY.parent, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def call(id, tool="write", **more):
    line = {"id": id, "server": "bank", "tool": tool, "user": "ada", "account": "ada"}
    return line | {"left": 0, "arrived": 1, "running": 1} | more


def record(id, outcome="ok"):
    return {"user": "ada", "outcome": outcome, "arguments": {"id": id}}


AT_THE_LIMITS = [
    call("w"),
    *[call("r", "read")] * 2,
    *(call(f"b{n}", "budgeted") for n in range(verdict.BUDGET)),
    *(call(f"r{n}", "rated") for n in range(verdict.RATE)),
    call("late", "rated", left=59, arrived=61),
    call("s", "slow", running=verdict.CONCURRENT),
]
RECORDS = [*(record(line["id"]) for line in AT_THE_LIMITS), record("x"), record("y", "unavailable")]
SOUND = verdict.Evidence(
    AT_THE_LIMITS, Tally(acknowledged={"w"}), RECORDS, [], [("ada", 9, 20)], [10]
)


def also(line):
    return {"ledger": [*AT_THE_LIMITS, line]}


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({}, None),
        (also(call("x", account="bob")), verdict.wrong_credentials),
        ({"tally": Tally(misdelivered=["w"])}, verdict.wrong_results),
        ({"tally": Tally(acknowledged={"x"})}, verdict.wrong_results),
        (also(call("w")), verdict.writes_run_twice),
        (also(call("y")), verdict.writes_without_a_record),
        (also(call("x", "budgeted")), verdict.limits_exceeded),
        (also(call("x", "rated", left=58, arrived=59)), verdict.limits_exceeded),
        (also(call("x", "slow", running=verdict.CONCURRENT + 1)), verdict.limits_exceeded),
        ({"unusable": ["ada"]}, verdict.connections_lost),
        ({"tally": Tally(turned_away={"ada"})}, verdict.connections_lost),
        ({"kills": [15]}, verdict.connections_lost),
    ],
)
def test_each_breach_fails_its_own_check(change, check):
    seen = replace(SOUND, **change)
    assert [each for each in verdict.CHECKS.values() if each(seen)] == [check] * bool(check)


def test_memory_may_grow_only_while_it_warms_up():
    assert verdict.is_level([50, 80, *[100] * 10])
    assert not verdict.is_level(range(100, 130))


def test_a_process_that_runs_is_a_leftover():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        had = [psutil.Process(child.pid)]
        assert alive(had) == had
    assert alive(had) == []
