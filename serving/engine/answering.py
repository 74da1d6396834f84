"""From something found to its reply: refused if too large, and made only when there is room for it."""

from collections.abc import Callable
from typing import TypeVar

from lateshard.serving import limits
from lateshard.serving.engine.budget import Claim
from lateshard.serving.engine.queues import WorkQueue
from lateshard.serving.engine.version import UnreadAnswer

T = TypeVar("T")


class Answerer:
    def __init__(self, threads: int) -> None:
        self._finding = WorkQueue("searches", threads, limits.MAX_REQUESTS)
        # A reply takes several times its size while it is being made.
        self._large = WorkQueue("large replies", 1, limits.MAX_REQUESTS)

    async def answer(
        self, find: Callable[[], UnreadAnswer[T]], render: Callable[[T], bytes], room: Claim
    ) -> bytes:
        """`render` makes the reply's body from what was read."""

        def make(found: UnreadAnswer[T]) -> bytes:
            body = render(found.read())
            limits.check_reply(len(body))  # Escapes can make text longer than was foreseen.
            return body

        def start() -> UnreadAnswer[T] | bytes:
            found = find()
            limits.check_reply(found.size)
            return found if found.size > limits.QUICK_REPLY_BYTES else make(found)

        started = await self._finding.run(start)
        if isinstance(started, bytes):
            return started
        await room.wait_for(started.size)
        return await self._large.run(make, started)

    def close(self) -> None:
        self._finding.close()
        self._large.close()
