"""Refreshing and disconnecting, when something else happens meanwhile."""

import asyncio

import pytest
from starlette.responses import JSONResponse

from credentials.connections import NotConnected, ProviderDown
from tests.support import eventually
from tests.support.provider import Watched


async def held_refresh(notes, desk):
    """A renewal that has reached the provider, and waits there until `notes.gate` is set."""
    notes.gate.clear()
    caller = asyncio.create_task(desk.renew())
    await eventually(lambda: notes.refreshes)
    return caller


async def test_a_refresh_is_stored_though_the_caller_leaves(provider, desk):
    notes = await provider()
    ours = desk(notes.mcp_url)
    await ours.connect()
    caller = await held_refresh(notes, ours)
    caller.cancel()
    await asyncio.wait([caller])
    notes.gate.set()
    await ours.connections.close()
    assert (await desk(notes.mcp_url).credential()).secret == list(notes.access)[-1]
    assert len(notes.refreshes) == 1


async def test_a_refresh_is_stored_though_redis_is_away_when_it_comes(provider, desk, redis):
    notes = await provider()
    ours = desk(notes.mcp_url)
    await ours.connect()
    caller = await held_refresh(notes, ours)
    await ours.store.run("SAVE")
    redis.kill()
    notes.gate.set()
    await asyncio.sleep(0.2)
    assert not caller.done()
    redis.start()
    assert (await caller).secret == (await ours.credential()).secret == list(notes.access)[-1]


async def test_a_disconnect_during_a_refresh_leaves_no_live_token(provider, desk):
    notes = await provider()
    one, two = desk(notes.mcp_url), desk(notes.mcp_url)
    await one.connect()
    caller = await held_refresh(notes, one)
    asyncio.get_running_loop().call_later(0.1, notes.gate.set)
    assert await two.connections.disconnect("alice", two.account)
    await caller
    assert await one.status() == "not_connected"
    assert not any(map(notes.grant_of, notes.access))


async def test_nor_does_one_that_gives_up_waiting_for_the_refresh(provider, desk, monkeypatch):
    monkeypatch.setattr("mcp.client.oauth._token_manager._DELETE_WAIT_SECONDS", 0)
    notes = await provider()
    one, two = desk(notes.mcp_url), desk(notes.mcp_url)
    await one.connect()
    notes.expire()  # so that revoking the old tokens does not end the grant
    caller = await held_refresh(notes, one)
    assert not await two.connections.disconnect("alice", two.account)
    notes.gate.set()
    with pytest.raises(NotConnected):
        await caller
    assert [grant.revoked for grant in notes.refresh.values()] == [True]


async def test_the_access_token_is_revoked_though_the_refresh_token_cannot_be(
    provider, desk, monkeypatch
):
    revoke = Watched.revoke

    async def access_tokens_only(self, request):
        if (await request.form())["token"] in self.refresh:
            return JSONResponse({"error": "unsupported_token_type"}, 400)
        return await revoke(self, request)

    monkeypatch.setattr(Watched, "revoke", access_tokens_only)
    notes = await provider()
    ours = desk(notes.mcp_url)
    await ours.connect()
    assert not await ours.connections.disconnect("alice", ours.account)
    assert not any(map(notes.grant_of, notes.access))


async def test_a_disconnect_that_runs_out_of_time_still_deletes(provider, desk, monkeypatch):
    ours = desk((await provider()).mcp_url)
    await ours.connect()
    monkeypatch.setattr("credentials.connections.connections.PATIENCE", 0)
    assert not await ours.connections.disconnect("alice", ours.account)
    assert await ours.status() == "not_connected"


async def test_an_oversized_reply_is_an_outage_and_keeps_the_connection(provider, desk):
    notes = await provider()
    ours = desk(notes.mcp_url)
    await ours.connect()
    notes.next_replies = [(200, {"access_token": "x" * 300_000})]
    with pytest.raises(ProviderDown):
        await ours.renew()
    assert notes.grant_of((await ours.renew()).secret)


async def test_a_key_stored_since_the_rejected_one_is_tried(desk):
    ours = desk("https://notes.test/mcp", "key")  # never visited
    await ours.connections.put_key("alice", ours.account, "old")
    rejected = await ours.credential()
    await ours.connections.put_key("alice", ours.account, "new")
    assert (await ours.connections.renew("alice", ours.account, rejected, 401, "")).secret == "new"
    with pytest.raises(NotConnected):
        await ours.renew(status=403)
    assert await ours.status() == "connected"
