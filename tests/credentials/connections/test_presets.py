"""Each provider's differences, imitated by a local one. No live service is involved."""

import json
from dataclasses import replace

import pytest

from credentials.connections import ConnectFailed, NotConnected, ProviderDown
from credentials.connections.presets import presets


@pytest.fixture
def imitate(provider, desk, monkeypatch):
    """The preset as it is, but for its addresses."""

    async def make(name, **auth):
        notes, preset = await provider(), presets()[name]
        local = {"authorize_url": f"{notes.url}/authorize", "token_url": f"{notes.url}/token"}
        revoke = "applications/{client_id}/token" if preset.revoke_by_delete else "revoke"
        local["revoke_url"] = preset.revoke_url and f"{notes.url}/{revoke}"
        monkeypatch.setitem(presets(), name, replace(preset, **local))
        auth = {"provider": name, "client_id": "us", "client_secret": "ours", **auth}
        ours = desk(notes.mcp_url, {"scopes": ["read", "write"]} | auth)
        notes.add_client("us", "ours", ours.callback)
        return notes, ours

    return make


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("github", {"scope": "read write"}),
        ("google", {"access_type": "offline", "prompt": "consent"}),
        ("slack", {"user_scope": "read,write", "scope": None}),
        ("entra", {"scope": "read write offline_access", "resource": None}),
        ("notion", {"owner": "user"}),
        ("atlassian", {"scope": "read write offline_access", "audience": "api.atlassian.com"}),
        ("linear", {"scope": "read,write"}),
    ],
)
async def test_each_is_asked_in_its_own_way_and_refreshes(imitate, name, asked):
    notes, ours = await imitate(name)
    query = (await ours.link()).query
    assert {param: query.get(param) for param in asked} == asked
    await ours.connect()
    for _ in range(2):
        assert notes.grant_of((await ours.renew()).secret).account == "alice"
    assert {path for _, path, _, _ in notes.requests} == {"/authorize", "/token"}
    assert {"resource" in form for form in notes.token_requests} == {
        name not in ("entra", "atlassian")
    }
    scope = "read write offline_access" if name == "entra" else None
    assert {form.get("scope") for form in notes.refreshes} == {scope}


@pytest.mark.parametrize(
    ("name", "status", "reply"),
    [
        ("github", 200, {"error": "bad_refresh_token"}),
        ("slack", 200, {"ok": False, "error": "invalid_refresh_token"}),
        ("atlassian", 403, {"error": "invalid_grant"}),
    ],
)
async def test_a_refusal_in_its_own_words_ends_the_connection(imitate, name, status, reply):
    notes, ours = await imitate(name)
    await ours.connect()
    notes.next_replies = [(status, reply)]
    with pytest.raises(NotConnected):
        await ours.renew()
    with pytest.raises(NotConnected):
        await ours.credential()
    assert await ours.status() == "expired"


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("github", {"error": "incorrect_client_credentials"}),
        ("slack", {"ok": False, "error": "bad_client_secret"}),
    ],
)
async def test_a_wrong_secret_in_its_own_words_is_the_admins_to_fix(imitate, name, reply):
    notes, ours = await imitate(name)
    await ours.connect()
    notes.next_replies = [(200, reply)]
    with pytest.raises(ProviderDown, match=r"auth\.client_secret"):
        await ours.renew()
    assert await ours.status() == "connected"


async def test_slacks_outage_with_200_keeps_the_connection(imitate):
    notes, ours = await imitate("slack")
    await ours.connect()
    notes.next_replies = [(200, {"ok": False, "error": "internal_error"})]
    with pytest.raises(ProviderDown):
        await ours.renew()
    assert await ours.status() == "connected"
    assert notes.grant_of((await ours.renew()).secret)


async def test_slacks_bot_token_never_passes_for_the_users(imitate):
    notes, ours = await imitate("slack")
    notes.reshape = lambda reply: {"ok": True, "access_token": "bot", "authed_user": {"id": "U1"}}
    with pytest.raises(ConnectFailed):
        await ours.connect()
    assert await ours.status() == "not_connected"


async def test_notion_gets_basic_and_json(imitate):
    notes, ours = await imitate("notion")
    await ours.connect()
    _, _, headers, body = notes.requests[-1]
    assert (headers["authorization"], headers["content-type"]) == (
        "Basic dXM6b3Vycw==",
        "application/json",
    )
    assert json.loads(body).keys() >= {"code", "redirect_uri"} and b"ours" not in body


async def test_notion_is_told_its_version_and_the_access_token_when_it_ends(imitate):
    notes, ours = await imitate("notion")
    await ours.connect()
    token = (await ours.credential()).secret
    await ours.connections.disconnect("alice", ours.account)
    _, path, headers, body = notes.requests[-1]
    assert (path, json.loads(body)["token"]) == ("/revoke", token) and headers["notion-version"]


async def test_github_is_told_to_delete_the_token(imitate):
    notes, ours = await imitate("github")
    await ours.connect()
    token = (await ours.credential()).secret
    await ours.connections.disconnect("alice", ours.account)
    method, path, headers, body = notes.requests[-1]
    assert (method, path, json.loads(body)) == (
        "DELETE",
        "/applications/us/token",
        {"access_token": token},
    )
    assert headers["authorization"] == "Basic dXM6b3Vycw=="


async def test_github_not_deleting_it_is_reported_and_logged(imitate, caplog):
    _, ours = await imitate("github")  # the local provider has no such route
    await ours.connect()
    assert not await ours.connections.disconnect("alice", ours.account)
    assert "not revoked" in caplog.text and await ours.status() == "not_connected"


async def test_entra_is_discovered_though_it_lists_no_pkce(imitate, provider, desk):
    notes = await provider()
    notes.published["code_challenge_methods_supported"] = None
    auth = {"issuer": notes.url, "client_id": "us", "client_secret": "ours"}
    with pytest.raises(ProviderDown, match="PKCE"):
        await desk(notes.mcp_url, auth).link()
    assert (
        "code_challenge" in (await desk(notes.mcp_url, auth | {"provider": "entra"}).link()).query
    )
