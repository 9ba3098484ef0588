"""Finding a server's provider, becoming its client, and the addresses that it may not lead to."""

import asyncio

import pytest
from yarl import URL

from credentials.caller import Caller
from credentials.connections import ConnectFailed, NotConnected, OutOfScope, ProviderDown
from plumbing.bus import Bus
from plumbing.outbound import Outbound, OutboundConfig
from tests.support import eventually
from tests.support.provider import consent

MORE = 'Bearer error="insufficient_scope", scope="{}"'.format


def by_name(url):
    """The same listener, as a host that the admin did not write."""
    return url.replace("127.0.0.1", "localhost")


async def test_a_metadata_document_is_offered_where_it_is_taken(provider, desk):
    notes = await provider()
    notes.published["client_id_metadata_document_supported"] = True
    link = await desk(notes.mcp_url).link()
    assert (
        link.query["client_id"] == "https://gateway.test/oauth/client/notes" and not notes.clients
    )
    link = await desk(notes.mcp_url, {"registration": "dynamic"}).link()
    assert link.query["client_id"] in notes.clients


async def test_a_provider_without_registration_says_what_the_admin_must_do(provider, desk):
    notes = await provider()
    notes.published["registration_endpoint"] = None
    with pytest.raises(ProviderDown, match=r"register https://gateway\.test/oauth/callback/notes"):
        await desk(notes.mcp_url).link()


async def test_written_endpoints_may_be_on_different_origins_with_no_server_address(provider, desk):
    front, back = await provider(), await provider()
    urls = {"authorize_url": f"{front.url}/authorize", "token_url": f"{back.url}/token"}
    ours = desk(
        None, urls | {"client_id": "us", "env": "TOKEN", "params": {"login_hint": "{user}"}}
    )
    front.add_client("us", None, ours.callback)
    back.codes = front.codes
    query = (await ours.link()).query
    assert query["login_hint"] == "alice" and "resource" not in query
    await ours.connect()
    assert back.grant_of((await ours.credential()).env["TOKEN"]).account == "alice"


async def test_a_clients_secret_stays_with_the_first_issuer(provider, desk):
    notes, other = await provider(), await provider()
    auth = {"client_id": "us", "client_secret": "ours"}
    await desk(notes.mcp_url, auth).link()
    notes.authorization_server = other.url
    with pytest.raises(ProviderDown, match=r"set auth\.issuer"):
        await desk(notes.mcp_url, auth).link()
    assert not other.requests


async def test_an_answer_from_another_issuer_stores_nothing(provider, desk):
    notes = await provider()
    ours = desk(notes.mcp_url)
    with pytest.raises(ConnectFailed, match="iss"):
        await ours.connect(iss="https://other.test")
    assert not notes.token_requests and await ours.status() == "not_connected"


async def test_a_private_server_may_point_to_any_port_of_its_host(provider, desk):
    notes, other = await provider(), await provider()
    notes.authorization_server = other.url
    ours = desk(notes.mcp_url)
    await ours.connect()
    assert other.grant_of((await ours.credential()).secret)


async def test_it_may_not_name_another_private_host_unless_the_admin_allows(provider, desk):
    notes, other = await provider(), await provider()
    notes.authorization_server = other.url = by_name(other.url)
    with pytest.raises(ProviderDown, match="localhost is a private address"):
        await desk(notes.mcp_url).link()
    assert not other.requests
    allowing = Outbound(OutboundConfig(allow_private="localhost"))
    assert (await desk(notes.mcp_url, outbound=allowing).link()).host == "localhost"


@pytest.mark.parametrize("endpoint", ["registration_endpoint", "token_endpoint"])
async def test_nor_may_its_providers_endpoints(provider, desk, endpoint):
    notes, other = await provider(), await provider()
    notes.published[endpoint] = by_name(other.metadata()[endpoint])
    with pytest.raises((ProviderDown, ConnectFailed), match="private address"):
        await desk(notes.mcp_url).connect()
    assert not other.requests


@pytest.mark.parametrize(
    ("auth", "first", "then"),
    [
        ({}, "notes profile", "notes profile write share"),
        ({"scopes": "notes", "max_scopes": "write share"}, "notes", "notes write share"),
        ({"max_scopes": "notes write share"}, "notes", "notes write share"),
        ({"max_scopes": "write share"}, "share write", "share write"),
    ],
)
async def test_stepping_up_adds_all_that_was_wanted_to_what_was_held(
    provider, desk, auth, first, then
):
    ours = desk((await provider()).mcp_url, auth)
    assert (await ours.link()).query["scope"] == first
    await ours.connect()
    for scope in ("write", "share"):
        with pytest.raises(NotConnected, match="more access"):
            await ours.renew(status=403, challenge=MORE(scope))
    assert await ours.status() == "connected"
    assert sorted((await ours.link()).query["scope"].split()) == sorted(then.split())


@pytest.mark.parametrize("auth", [{"scopes": "notes"}, {"max_scopes": "notes write"}])
async def test_no_challenge_lifts_the_ceiling(provider, desk, auth):
    notes = await provider()
    ours = desk(notes.mcp_url, auth)
    await ours.connect()
    with pytest.raises(OutOfScope):
        await ours.renew(status=403, challenge=MORE("admin"))
    notes.refresh.clear()
    with pytest.raises(NotConnected):
        await ours.renew(challenge='Bearer scope="notes admin"')
    assert (await ours.link()).query["scope"] == "notes"


async def test_one_service_token_serves_every_user_and_process(provider, desk):
    notes = await provider()
    notes.add_client("robot", "ours")
    auth = {"type": "client_credentials", "client_id": "robot", "client_secret": "ours"}
    desks = [
        desk(notes.mcp_url, auth | {"scopes": "notes", "params": {"audience": "a"}}) for _ in "ab"
    ]
    found = await asyncio.gather(*(desks[n % 2].credential(f"user{n}") for n in range(10)))
    [token], [form] = {each.secret for each in found}, notes.token_requests
    assert notes.grant_of(token).account == "robot"
    assert (form["scope"], form["audience"], form["resource"]) == ("notes", "a", notes.mcp_url)
    assert (await desks[0].renew()).secret != token


async def test_a_dead_process_does_not_hold_up_the_service_token(
    provider, desk, store, monkeypatch
):
    monkeypatch.setattr("credentials.connections.steps._GONE_AFTER", 1)
    notes = await provider()
    notes.add_client("robot", "ours")
    auth = {"type": "client_credentials", "client_id": "robot", "client_secret": "ours"}
    notes.gate.clear()
    never_listening = Bus(store)
    stuck = asyncio.create_task(desk(notes.mcp_url, auth, bus=never_listening).credential())
    await eventually(lambda: notes.token_requests)
    other = asyncio.create_task(desk(notes.mcp_url, auth).credential())
    await eventually(lambda: len(notes.token_requests) == 2)
    notes.gate.set()
    assert notes.grant_of((await other).secret) and await stuck


async def test_a_wrong_client_secret_is_the_admins_to_fix_and_ends_no_connection(provider, desk):
    notes = await provider()
    ours = desk(notes.mcp_url, {"client_id": "us", "client_secret": "ours"})
    notes.add_client("us", "ours", ours.callback)
    await ours.connect()
    notes.client_secrets["us"] = "changed"
    with pytest.raises(ProviderDown, match=r"auth\.client_secret"):
        await ours.renew()
    assert await ours.status() == "connected"


async def test_a_callback_or_a_confirmation_sent_twice_at_once_counts_once(provider, desk):
    notes = await provider()
    ours = desk(notes.mcp_url)
    flows, query = ours.connections.flows, (await consent(await ours.link(), "alice")).query

    async def twice(step, *arguments):
        both = await asyncio.gather(step(*arguments), step(*arguments), return_exceptions=True)
        assert isinstance(both[1], ConnectFailed)
        return both[0]

    back = URL(await flows.hand_back(await twice(flows.arrive, "notes", list(query.items()), "")))
    await twice(flows.confirm, Caller("alice", "alice"), back.query["flow"])
    assert len(notes.token_requests) == 1 and await ours.status() == "connected"
