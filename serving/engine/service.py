"""What one replica does, with no routes and no Ray in it: it searches, writes, and follows its indexes."""

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from lateshard.indexing.core.errors import DamagedError, NotFoundError
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.search.hit import Hit, Hits
from lateshard.indexing.search.hit_reader import Decoder
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.query import plan_query, unencoded
from lateshard.indexing.search.rerank import rerank_texts
from lateshard.indexing.writing.report import Written
from lateshard.serving import limits
from lateshard.serving.engine.answering import Answerer
from lateshard.serving.engine.batcher import QueryBatcher
from lateshard.serving.engine.budget import Budget, Claim
from lateshard.serving.engine.heartbeats import FORGOTTEN_SECONDS, Heartbeats, Warnings
from lateshard.serving.engine.index import ServedIndex
from lateshard.serving.engine.metrics import Metrics, exposition
from lateshard.serving.engine.partitioned import Partitions
from lateshard.serving.engine.queues import WorkQueue
from lateshard.serving.engine.version import LoadedVersion, UnreadAnswer
from lateshard.serving.grants import Grant
from lateshard.serving.options import ServeOptions

logger = logging.getLogger("lateshard.serving")

POLL_SECONDS = 0.5
SYNC_POLL_SECONDS = 5
CATCH_UP_SECONDS = 30
"""How long a write's answer waits for the other replicas to serve it."""
FAN_OUT_THREADS = 16


class Caller(NamedTuple):
    """The sender of one request."""

    grant: Grant
    room: Claim
    """For its reply."""


class ClientSearch(NamedTuple):
    """A search as a client gives it: by a text, or by its own vectors or sparse weights."""

    options: SearchOptions
    text: str | None
    vectors: list[list[float]] | None
    sparse: dict[int, float] | None
    token_ids: list[int] | None


class Service:
    """Ready to answer once made. Its coroutines all run on one event loop."""

    def __init__(
        self,
        options: ServeOptions,
        heartbeats: Heartbeats,
        threads: int,
        partitions: Partitions | None = None,
    ) -> None:
        self.requests = 0
        self.is_stopping = False
        self.bodies = Budget("requests", limits.BODIES_BYTES)
        self.write_bodies = Budget("writes", limits.WRITE_BODIES_BYTES)
        self.replies = Budget("replies", limits.REPLIES_BYTES)
        self.metrics = Metrics()
        self.metrics.requests.set_function(lambda: self.requests)
        self._name = secrets.token_hex(4)
        self._heartbeats = heartbeats
        self._posting = threading.Lock()
        self._stopped = threading.Event()
        self._warnings = Warnings()

        earlier = [beat.get("versions", {}) for beat in heartbeats.recent(FORGOTTEN_SECONDS).values()]
        self.indexes: dict[str, ServedIndex] = {}
        for store in options.stores():
            worker = Worker(threads=threads, trust_remote_code=options.trust_remote_code)
            last = max((versions[store.name] for versions in earlier if store.name in versions), default=None)
            self.indexes[store.name] = ServedIndex(store, worker, self.metrics, partitions, last)

        # A second thread keeps one slow search from holding up the rest, even on one core.
        self._answerer = Answerer(FAN_OUT_THREADS if partitions else max(threads, 2))
        self._writes = WorkQueue("writes", 1, limits.MAX_WRITES)
        self._reranks = WorkQueue("reranks", 1, limits.MAX_RERANKS)
        self._batcher = QueryBatcher(self.metrics.batches.observe)
        logging.getLogger("lateshard").addHandler(self._warnings)

        # Writers wait for this replica from its first heartbeat on. Those before it are caught up with here.
        self._post()
        self._repeat(self._post)
        for index in self.indexes.values():
            index.refresh()
            self._repeat(index.refresh, index.look_now)
            self._repeat(index.check)
            index.note_last_sync()
            self._repeat(index.note_last_sync, seconds=SYNC_POLL_SECONDS)

    def close(self) -> None:
        with self._posting:
            self._stopped.set()
            self._heartbeats.withdraw(self._name)
        for part in (self._answerer, self._writes, self._reranks, self._batcher):
            part.close()
        logging.getLogger("lateshard").removeHandler(self._warnings)

    def names(self, grant: Grant) -> list[str]:
        return [*filter(grant.opens, self.indexes)]

    def index(self, name: str, grant: Grant) -> ServedIndex:
        if name not in self.indexes or not grant.opens(name):
            choices = ", ".join(self.names(grant))
            remedy = f"Choose one of: {choices}." if choices else "This token opens none of this server's."
            raise NotFoundError(f"No index is named {name!r:.200}. {remedy}")
        return self.indexes[name]

    async def search(
        self,
        name: str,
        asked: ClientSearch,
        caller: Caller,
        render: Callable[[Hits], bytes],
        decode: Decoder = bytes,
    ) -> bytes:
        index = self.index(name, caller.grant)
        return await _following(
            index, lambda: self._search(name, index.loaded, asked, caller, render, decode)
        )

    async def get(self, name: str, id: str, caller: Caller, render: Callable[[Any], bytes]) -> bytes:
        index = self.index(name, caller.grant)

        def find() -> UnreadAnswer[dict[str, Any]]:
            if found := index.loaded.get(id, caller.grant.restriction):
                return found
            raise NotFoundError(f"The index {name} has no document with the id {id!r:.200}.")

        return await _following(index, lambda: self._answerer.answer(find, render, caller.room))

    async def read(self, name: str, caller: Caller, render: Callable[[ServedIndex], bytes]) -> bytes:
        """Anything else. It is for `render` to keep within the caller's restriction."""
        index = self.index(name, caller.grant)

        def found() -> UnreadAnswer[bytes]:
            body = render(index)
            return UnreadAnswer(len(body), lambda: body)

        return await _following(index, lambda: self._answerer.answer(found, bytes, caller.room))

    async def write(self, name: str, caller: Caller, write: Callable[..., Written], *change: Any) -> Written:
        """`write` is a method of `ServedIndex`."""
        index, started = self.index(name, caller.grant), time.perf_counter()
        report: Written = await self._writes.run(write, index, *change, caller.grant)
        if not await self._until_served(index, report.version):
            late = f"Version {report.version} is published, but not every replica serves it yet."
            report = report.but(warnings=(*report.warnings, late))
        self.metrics.stages.labels(name, "", "write").observe(time.perf_counter() - started)
        return report

    async def rerank(
        self, model: str | None, query: str, texts: Sequence[str], k: int | None, grant: Grant
    ) -> list[Hit]:
        index, started = self._reranker(model, grant), time.perf_counter()
        is_over = threading.Event()
        try:
            hits = await self._reranks.run(rerank_texts, index.loaded.models, query, texts, k, is_over.is_set)
        finally:
            is_over.set()
        self.metrics.stages.labels(index.name, "maxsim", "rerank").observe(time.perf_counter() - started)
        return hits

    def exposition(self) -> bytes:
        # Posting first keeps a counter from seeming to fall when the next scrape reaches another replica.
        self._post()
        beats = self._heartbeats.recent().items()
        return exposition({replica: beat["metrics"] for replica, beat in beats if "metrics" in beat})

    async def _search(
        self,
        name: str,
        loaded: LoadedVersion,
        asked: ClientSearch,
        caller: Caller,
        render: Callable[[Hits], bytes],
        decode: Decoder,
    ) -> bytes:
        options = asked.options
        query = plan_query(
            loaded.catalog.manifest, options, asked.text, asked.vectors, asked.sparse, asked.token_ids
        )
        stages, started = self.metrics.stages, time.perf_counter()
        encoded = started
        if unencoded(query):
            await self._batcher.encode(query, loaded.models)
            encoded = time.perf_counter()
            stages.labels(name, query.mode, "encode").observe(encoded - started)
        find = partial(loaded.find, query, options, caller.grant.restriction, decode)
        body = await self._answerer.answer(find, render, caller.room)
        finished = time.perf_counter()
        stages.labels(name, query.mode, "search").observe(finished - encoded)
        stages.labels(name, query.mode, "total").observe(finished - started)
        return body

    async def _until_served(self, index: ServedIndex, version: int) -> bool:
        """By every replica, since the writer's next request may reach any of them.

        The write is published, so nothing that goes wrong here may keep its version from the writer.
        """
        erased = index.latest_erasure
        index.look_now.set()
        try:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                while index.version < version or index.erased < erased:
                    if index.failed_version >= version or self.is_stopping:
                        return False
                    await asyncio.sleep(0.005)
                while await asyncio.to_thread(self._others_are_behind, index.name, version, erased):
                    if self.is_stopping:
                        return False
                    await asyncio.sleep(POLL_SECONDS / 5)
        except Exception as error:
            logger.warning("Version %d of %s may not be on every replica: %r", version, index.name, error)
            return False
        return True

    def _others_are_behind(self, name: str, version: int, erased: int) -> bool:
        others = [beat for replica, beat in self._heartbeats.recent().items() if replica != self._name]
        return any(
            beat["versions"][name] < version or beat["erased"][name] < erased
            for beat in others
            if "versions" in beat
        )

    def _reranker(self, model: str | None, grant: Grant) -> ServedIndex:
        """Clients name their vendor's model, so any name will do where there is no choice to make."""
        pins = {
            name: pin
            for name in self.names(grant)
            if (pin := self.indexes[name].loaded.models.settings.model)
        }
        if not pins:
            raise NotFoundError("Reranking needs a MaxSim model. Serve an index that has one.")
        named = [model] if model in pins else [name for name, pin in pins.items() if pin.name == model]
        if not named and len({(pin.name, pin.revision) for pin in pins.values()}) > 1:
            raise NotFoundError(f"Several models are served. As `model`, give one of: {', '.join(pins)}.")
        return self.indexes[(named or [*pins])[0]]

    def _post(self) -> None:
        with self._posting:
            if not self._stopped.is_set():
                versions = {name: index.version for name, index in self.indexes.items()}
                erased = {name: index.erased for name, index in self.indexes.items()}
                beat = {"versions": versions, "erased": erased, "metrics": self.metrics.families()}
                self._heartbeats.post(self._name, {**beat, "warnings": [*self._warnings.latest.copy()]})

    def _repeat(
        self, task: Callable[[], None], wake: threading.Event | None = None, seconds: float | None = None
    ) -> None:
        """Each task has a thread, so that one index's slow store or long load delays nothing else."""
        early = wake or threading.Event()

        def run() -> None:
            while True:
                early.wait(seconds or POLL_SECONDS)
                early.clear()
                if self._stopped.is_set():
                    return
                try:
                    task()
                except Exception:
                    logger.exception("A background task failed, and will run again.")

        threading.Thread(target=run, name=f"lateshard-{task.__name__}", daemon=True).start()


async def _following(index: ServedIndex, answer: Callable[[], Awaitable[bytes]]) -> bytes:
    """GC or an erasure may take a replaced version's files before they are opened. Then the next one answers."""
    while True:
        loaded = index.loaded
        try:
            return await answer()
        except DamagedError:
            if not await asyncio.to_thread(index.has_moved_on, loaded, CATCH_UP_SECONDS):
                raise
