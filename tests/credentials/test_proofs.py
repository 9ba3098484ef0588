"""What a credential shows about whoever holds it."""

import pytest

from credentials.caller import NotAllowed
from tests.support.gateway import KEYS, USERS


async def test_a_browser_signed_in_with_an_agents_key_shows_no_person(serve):
    identities = (await serve({})).core.identities
    own = await identities.keys.find(KEYS["alice"])
    session, _ = await identities.sign_in_by_key(own.id)
    assert (await identities.caller_of(session, "browser")).proof == "browser"

    agents, _ = await identities.keys.derive(session, label="", lasting=None, toolset=None)
    session, _ = await identities.sign_in_by_key(agents.id)
    assert (await identities.caller_of(session, "browser")).proof == "key"


async def test_a_token_granted_by_an_application_cannot_name_its_users(serve):
    users = USERS | {"app": {"key": "the-key-of-an-application", "acts_for": ["*"]}}
    identities = (await serve({"users": users})).core.identities
    own = await identities.keys.find("the-key-of-an-application")
    session, _ = await identities.sign_in_by_key(own.id)
    tokens = await identities.grants.open(*identities.grants.draft(session, "id", "A client", ""))
    with pytest.raises(NotAllowed, match="Only a key"):
        await identities.authenticate(tokens.access, acting="carol")
