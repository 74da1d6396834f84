"""Memory that requests share, counted in bytes."""

import asyncio
from contextlib import suppress
from typing import Self

from lateshard.serving import limits


class Budget:
    """A claim is granted only if it leaves as much free as it holds, so large ones never shut out smaller ones.

    It is used from one event loop.
    """

    def __init__(self, what: str, capacity: int) -> None:
        self.what = what
        self.capacity = capacity
        self.held = 0
        self.waiting = 0
        self.freed = asyncio.Event()


class Claim:
    """One request's share of a budget, which it gives back at the end of a `with` block."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resize(0)

    def take(self, size: int) -> None:
        """Hold this many bytes in all, or raise `BusyError`."""
        if not self._resize(size):
            raise limits.BusyError(
                f"Other clients' large {self._budget.what} fill the {self._budget.capacity >> 20} MiB that a "
                "replica keeps for them. Try again soon."
            )

    async def wait_for(self, size: int) -> None:
        """As `take`, but a few claims may wait a while for room."""
        budget = self._budget
        if budget.waiting < limits.MAX_WAITING_FOR_ROOM:
            budget.waiting += 1
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(limits.ROOM_SECONDS):
                        while not self._resize(size):
                            await budget.freed.wait()
            finally:
                budget.waiting -= 1
        self.take(size)

    def _resize(self, size: int) -> bool:
        budget = self._budget
        # Without the upper bound, the largest claims would need a budget that nobody else was using.
        size = 0 if size <= limits.UNCOUNTED_BYTES else min(size, budget.capacity // 3)
        growth = size - self._size
        if growth > 0 and budget.held + growth + size > budget.capacity:
            return False
        budget.held += growth
        self._size = size
        if growth < 0:
            budget.freed.set()
            budget.freed = asyncio.Event()
        return True
