"""Real parts for the tests: a Redis, servers on sockets, and the gateway itself."""

import asyncio
import inspect
import os
import socket
from itertools import count

import pytest

_turn = count(os.getpid() * 97)


def free_port():
    """Each worker goes through a range of its own, below the ports that the kernel hands out.

    They are taken in turn, since one that was given out may not be listened on yet.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8
    while True:
        port = 10_000 + worker * 2_500 + next(_turn) % 2_500
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


async def eventually(check, patience=60):
    """Wait until `check`, plain or async, gives something true, and return that."""
    async with asyncio.timeout(patience):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.03)


def missing(what):
    """Skip a test for want of a program. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
