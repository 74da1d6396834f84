"""Runs one stage: hands its items to actors as they come free, and follows them."""

from __future__ import annotations

import heapq
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from lateshard.indexing.core.errors import ClusterError
from lateshard.indexing.core.progress import Advance
from lateshard.workers.actor import Report
from lateshard.workers.cluster import require_cluster
from lateshard.workers.crew import ATTEMPTS, DEATHS, Crew, Handle, wait_for

logger = logging.getLogger("lateshard.workers")

REPORT_SECONDS = 0.5
# After a failure, earlier items get this long to fail too, so that the first bad one is named.
GRACE_SECONDS = 5.0

_tickets = itertools.count()


@dataclass
class _Call:
    position: int
    actor: Handle
    ticket: int = field(default_factory=lambda: next(_tickets))
    warnings_seen: int = 0
    pending_report: ray.ObjectRef | None = None


class Dispatch:
    """An actor holds one item at a time, so nothing queues in Ray and a slow item delays no other."""

    def __init__(
        self,
        crew: Crew,
        stage: str,
        function: Callable[..., Any],
        items: Sequence[Any],
        advance: Advance,
        counts_items: bool,
    ) -> None:
        self._crew = crew
        self._stage = stage
        self._function = cloudpickle.dumps(function)  # not `ray.put`: see `health`
        self._items = items
        self._advance = advance
        self._counts_items = counts_items
        self._waiting = list(range(len(items)))  # a heap
        self._running: dict[ray.ObjectRef, _Call] = {}
        self._results: list[Any] = [None] * len(items)
        self._errors: dict[int, BaseException] = {}
        self._counted: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()
        self._next_report = time.monotonic() + REPORT_SECONDS

    def run(self) -> list[Any]:
        try:
            if self._crew.grow(len(self._items)):
                self._crew.gather()
            while (self._waiting or self._running) and not self._errors:
                self._hand_out()
                self._follow()
            if self._errors:
                raise self._first_error()
            return self._results
        finally:
            for call in self._running.values():
                self._crew.dismiss(call.actor)

    def _hand_out(self) -> None:
        require_cluster()
        self._crew.grow(len(self._waiting) + len(self._running))
        while self._waiting and self._crew.idle:
            position = heapq.heappop(self._waiting)
            item = cloudpickle.dumps(self._items[position])
            call = _Call(position, self._crew.idle.pop())
            self._running[call.actor.run.remote(call.ticket, self._function, item)] = call

    def _follow(self) -> None:
        if not self._running:
            self._crew.wait_for_one()
            return
        ready = wait_for([*self._running, *self._crew.starting], REPORT_SECONDS)
        for reference in ready:
            if reference in self._running:
                self._finish(reference)
            else:
                self._crew.admit(reference)
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + REPORT_SECONDS
            for call in self._running.values():
                self._poll(call)

    def _finish(self, reference: ray.ObjectRef) -> None:
        call = self._running.pop(reference)
        try:
            report = ray.get(reference)
        except RayTaskError as fault:
            self._crew.idle.append(call.actor)
            self._errors[call.position] = fault  # not one of ours, so it keeps the worker's traceback
            return
        except (*DEATHS, ray.exceptions.ObjectLostError) as death:
            self._crew.dismiss(call.actor)
            self._retry(call.position, death)
            return
        self._crew.idle.append(call.actor)
        self._take(call, Report(report.done, report.warnings[call.warnings_seen :]))
        if report.error:
            self._errors[call.position] = report.error
            return
        self._results[call.position] = cloudpickle.loads(report.result)
        if self._counts_items:
            self._advance(1)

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

    def _poll(self, call: _Call) -> None:
        """Never waits: an actor deep in a kernel may be slow to answer."""
        if call.pending_report is not None:
            ready, _ = ray.wait([call.pending_report], timeout=0)
            if not ready:
                return
            try:
                self._take(call, ray.get(call.pending_report))
            except RayError:
                return  # the item's own call reports the death
        call.pending_report = call.actor.report.remote(call.ticket, call.warnings_seen)

    def _take(self, call: _Call, report: Report) -> None:
        call.warnings_seen += len(report.warnings)
        for name, level, message in report.warnings:
            logging.getLogger(name).log(level, "%s", message)
        # A second attempt counts only once it passes the first.
        gain = report.done - self._counted[call.position]
        if gain > 0 and not self._counts_items:
            self._counted[call.position] = report.done
            self._advance(gain)

    def _first_error(self) -> BaseException:
        deadline = time.monotonic() + GRACE_SECONDS
        while True:
            first = min(self._errors)
            earlier = [reference for reference, call in self._running.items() if call.position < first]
            ready = wait_for(earlier, deadline - time.monotonic()) if earlier else []
            if not ready:
                return self._errors[first]
            self._finish(ready[0])
