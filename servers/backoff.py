"""Waits that grow while something keeps failing."""

import random
import time

_LONGEST = 30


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
