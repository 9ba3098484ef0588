import pytest

from credentials.upkeep import Upkeep
from plumbing.store import StoreDown
from tests.support import eventually


@pytest.mark.parametrize(("failure", "logged"), [(StoreDown, False), (KeyError, True)])
async def test_upkeep_goes_on_after_a_failure(caplog, failure, logged):
    rounds = []

    async def work():
        rounds.append(None)
        raise failure

    upkeep = Upkeep(work)
    upkeep.now()
    await eventually(lambda: rounds)
    upkeep.now()
    await eventually(lambda: len(rounds) > 1)
    await upkeep.close()
    assert ("Upkeep failed" in caplog.text) == logged
