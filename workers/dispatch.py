"""Runs one stage: hands its items to actors as they come free, and follows them."""

import heapq
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayTaskError

from lateshard.indexing.core.errors import ClusterError
from lateshard.indexing.core.progress import Advance
from lateshard.workers.actor_group import ATTEMPTS, DEATHS, LOOK_SECONDS, ActorGroup, Handle, wait_for
from lateshard.workers.cluster import require_cluster

logger = logging.getLogger("lateshard.workers")

# After a failure, earlier items get this long to fail too, so that the first bad one is named.
GRACE_SECONDS = 5.0


class Dispatch:
    """An actor holds one item at a time, so nothing queues in Ray and a slow item delays no other."""

    def __init__(
        self,
        actors: ActorGroup,
        stage: str,
        function: Callable[..., Any],
        items: Sequence[Any],
        advance: Advance,
        counts_items: bool,
    ) -> None:
        self._actors = actors
        self._stage = stage
        self._function = cloudpickle.dumps(function)  # not `ray.put`: see `health`
        self._items = items
        self._advance = advance
        self._counts_items = counts_items
        self._waiting = list(range(len(items)))  # a heap of positions
        self._running: dict[ray.ObjectRef, tuple[int, Handle]] = {}  # by the next update of each
        self._results: list[Any] = [None] * len(items)
        self._errors: dict[int, BaseException] = {}
        self._counted: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()

    def run(self) -> list[Any]:
        try:
            if self._actors.grow(len(self._items)):
                self._actors.gather()
            while (self._waiting or self._running) and not self._errors:
                self._hand_out()
                self._follow()
            if self._errors:
                raise self._first_error()
            return self._results
        finally:
            for _, actor in self._running.values():
                self._actors.dismiss(actor)

    def _hand_out(self) -> None:
        require_cluster()
        self._actors.grow(len(self._waiting) + len(self._running))
        while self._waiting and self._actors.idle:
            position, actor = heapq.heappop(self._waiting), self._actors.idle.pop()
            item = cloudpickle.dumps(self._items[position])
            self._running[actor.start.remote(self._function, item)] = position, actor

    def _follow(self) -> None:
        if not self._running:
            self._actors.wait_for_one()
            return
        for reference in wait_for([*self._running, *self._actors.starting], LOOK_SECONDS):
            if reference in self._running:
                self._take_update(reference)
            else:
                self._actors.admit(reference)

    def _take_update(self, reference: ray.ObjectRef) -> None:
        position, actor = self._running.pop(reference)
        try:
            update = ray.get(reference)
        except RayTaskError as fault:
            self._actors.idle.append(actor)
            self._errors[position] = fault  # not one of ours, so it keeps the worker's traceback
            return
        except (*DEATHS, ObjectLostError) as death:
            self._actors.dismiss(actor)
            self._retry(position, death)
            return
        if update.error:
            self._actors.idle.append(actor)
            self._errors[position] = update.error
        elif update.result is None:
            self._running[actor.follow.remote()] = position, actor
        else:
            self._actors.idle.append(actor)
            self._results[position] = cloudpickle.loads(update.result)
        for name, level, message in update.warnings:
            logging.getLogger(name).log(level, "%s", message)
        done = int(update.result is not None) if self._counts_items else update.done
        if (gain := done - self._counted[position]) > 0:  # A second attempt counts once it passes the first.
            self._counted[position] = done
            self._advance(gain)

    def _retry(self, position: int, death: Exception) -> None:
        self._deaths[position] += 1
        work = f"item {position + 1} of {len(self._items)} in the stage {self._stage!r}"
        if self._deaths[position] < ATTEMPTS:
            logger.warning("A worker died on %s. Trying it again on another.", work)
            heapq.heappush(self._waiting, position)
            return
        certainty = "It ran" if isinstance(death, OutOfMemoryError) else "Most likely it ran"
        self._errors[position] = ClusterError(
            f"A worker died {ATTEMPTS} times on {work}. {certainty} out of memory: "
            "use fewer workers, or nodes with more memory."
        )
        self._errors[position].__cause__ = death

    def _first_error(self) -> BaseException:
        deadline = time.monotonic() + GRACE_SECONDS
        while True:
            first, left = min(self._errors), deadline - time.monotonic()
            earlier = [reference for reference, (position, _) in self._running.items() if position < first]
            if not earlier or left <= 0:
                return self._errors[first]
            for reference in wait_for(earlier, left):
                self._take_update(reference)
