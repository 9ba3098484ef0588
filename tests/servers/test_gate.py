import time

import pytest

from servers.exchange import NotSent
from servers.gate import Gate


def test_calls_that_fail_together_count_once():
    gate, began = Gate(10), time.monotonic() - 1
    for _ in range(20):
        gate.count_failure("alice", began, "it fell over")
    gate.enter("alice")
    assert gate.in_flight == 1
    for _ in range(4):
        gate.count_failure("alice", time.monotonic(), "it fell over")
    with pytest.raises(NotSent, match="keeps failing"):
        gate.enter("alice")
