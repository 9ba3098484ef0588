"""A script may reach Redis late, when another call has taken the place of its own."""

import pytest

from plumbing.store import key
from policies.scripts import Lua

ONCE, PLACES, APPROVAL = key("once"), key("places"), key("approval")


async def test_settling_gives_back_nothing_that_another_call_holds(store):
    await store.run("HSET", ONCE, "state", "running", "owner", "second")
    await store.run("HSET", APPROVAL, "state", "used", "used_by", "second")
    plan = {"id": "first", "ending": "not_sent", "limits": []}
    await Lua("settle")(store, plan | {"once": {"key": ONCE}, "approval": APPROVAL})
    assert await store.run("HGET", ONCE, "state") == b"running"
    assert await store.run("HGET", APPROVAL, "state") == b"used"


@pytest.mark.parametrize(
    ("ending", "state"), [("done", b"used"), ("unknown", b"used"), ("not_sent", b"approved")]
)
async def test_only_a_call_that_was_not_sent_gets_its_approval_back(store, ending, state):
    await store.run("HSET", APPROVAL, "state", "used", "used_by", "first")
    plan = {"id": "first", "ending": ending, "limits": [], "approval": APPROVAL}
    await Lua("settle")(store, plan)
    assert await store.run("HGET", APPROVAL, "state") == state


async def test_renewing_revives_no_lease_that_has_ended(store):
    await store.run("HSET", ONCE, "owner", "second", "lease", 1)
    limits = [{"kind": "concurrent", "key": PLACES}]
    settled = {"id": "first", "lease": 60_000, "limits": limits, "once": {"key": ONCE}}
    await Lua("renew")(store, {"calls": [settled]})
    assert await store.run("ZCARD", PLACES) == 0
    assert await store.run("HGET", ONCE, "lease") == b"1"


async def test_a_decision_does_not_reach_a_later_hold_of_the_same_call(store):
    await store.run("HSET", APPROVAL, "state", "pending", "id", "second")
    plan = {"key": APPROVAL, "id": "first", "approve": True, "who": "root"}
    assert await Lua("decide")(store, plan | {"seats": [0], "seats_in_all": 2}) == 0
    assert not await store.run("HEXISTS", APPROVAL, "seat:0")


async def test_pins_are_not_replaced_from_a_stale_reading(store):
    await store.run("SET", key("ledger"), "newer")
    plan = {"key": key("ledger"), "was": "another digest", "index": key("pins")}
    assert await Lua("replace")(store, plan, b"older") == 0
    assert await store.run("GET", key("ledger")) == b"newer"
