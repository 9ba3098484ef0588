"""Waits that grow while something keeps failing, and the breaker built on them."""

import random
import time

from servers.exchange import NotSent

_LONGEST = 30
_STREAK = 5  # failures in a row that open a breaker
_FIRST_PAUSE = 2.0


def jittered(wait: float) -> float:
    """A little shorter, so that replicas which began together do not stay in step."""
    return wait * random.uniform(0.8, 1)


class Backoff:
    def __init__(self, first: float = 0.25) -> None:
        self._first = self._wait = first
        self._waited_until = 0.0

    def next(self) -> float:
        """The next wait. After a long spell of calm it starts short again."""
        now = time.monotonic()
        if now - self._waited_until > _LONGEST:
            self._wait = self._first
        wait, self._wait = self._wait, min(self._wait * 2, _LONGEST)
        self._waited_until = now + wait
        return jittered(wait)


class Breaker:
    """Answers for a server that keeps failing one user, and now and then lets one call try."""

    def __init__(self) -> None:
        self._failures = 0
        self._failed_at = self._open_until = self._pause = 0.0
        self._reason = ""
        self._backoff = Backoff(_FIRST_PAUSE)

    def check(self) -> None:
        if self._failures >= _STREAK:
            now = time.monotonic()
            if now < self._open_until:
                raise NotSent(f"it keeps failing (last: {self._reason})")
            self._open_until = now + self._pause

    def fail(self, began: float, reason: str) -> None:
        """Calls that were in flight together fail together, and count once."""
        if began < self._failed_at:
            return
        self._failures += 1
        self._failed_at, self._reason = time.monotonic(), reason
        if self._failures >= _STREAK:
            self._pause = self._backoff.next()
            self._open_until = self._failed_at + self._pause
