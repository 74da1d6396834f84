"""From something found to its reply: refused if too large, and made only when there is room for it."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Response

from lateshard.serving import limits
from lateshard.serving.budget import Claim
from lateshard.serving.lanes import Lane
from lateshard.serving.replies import reply
from lateshard.serving.views import Found

T = TypeVar("T")


class Reads:
    def __init__(self, threads: int) -> None:
        self._finding = Lane("searches", threads, limits.MAX_REQUESTS)
        # A reply takes several times its size while it is being made.
        self._large = Lane("large replies", 1, limits.MAX_REQUESTS)

    async def answer(self, find: Callable[[], Found[T]], shape: Callable[[T], Any], room: Claim) -> Response:
        """`shape` gives the reply's JSON value."""

        def make(found: Found[T]) -> Response:
            response = reply(shape(found.read()))
            limits.check_reply(len(response.body))  # Escapes can make text longer than was foreseen.
            return response

        def start() -> Found[T] | Response:
            found = find()
            limits.check_reply(found.size)
            return found if found.size > limits.QUICK_REPLY_BYTES else make(found)

        started = await self._finding.run(start)
        if isinstance(started, Response):
            return started
        await room.wait_for(started.size)
        return await self._large.run(make, started)

    def close(self) -> None:
        self._finding.close()
        self._large.close()
