"""Where stages run. The engine asks a `Runner`; Ray is one, and this process is another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from lateshard.indexing.progress import Progress, Silent

if TYPE_CHECKING:
    from lateshard.indexing.encoders.models import Models
    from lateshard.indexing.settings import IndexSettings

Item = TypeVar("Item")
Result = TypeVar("Result")


class Worker:
    """What a stage function may use: models that stay loaded, and a way to report progress."""

    def __init__(
        self,
        advance: Callable[[int], None] = lambda amount: None,
        *,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.advance = advance
        self._threads = threads
        self._trust_remote_code = trust_remote_code
        self._models: Models | None = None

    def models(self, settings: IndexSettings) -> Models:
        models = self._models
        if models is None or (models.settings is not settings and models.settings != settings):
            from lateshard.indexing.encoders.models import Models

            models = Models(settings, threads=self._threads, trust_remote_code=self._trust_remote_code)
            self._models = models
        return models


class Runner(Protocol):
    def map(
        self,
        function: Callable[[Worker, Item], Result],
        items: Sequence[Item],
        *,
        stage: str,
        total: int | None = None,
        unit: str = "",
    ) -> list[Result]:
        """Run `function` on each item, and give the results in the items' order.

        An item may run twice, after a worker's death. `total` is what the calls to `Worker.advance` add
        up to, in `unit`s; without it, progress counts finished items.
        """
        ...


class InProcess:
    """Runs every stage here, one item after another."""

    def __init__(self, worker: Worker | None = None, progress: Progress | None = None) -> None:
        self.worker = worker or Worker()
        self._progress = progress or Silent()

    def map(
        self,
        function: Callable[[Worker, Item], Result],
        items: Sequence[Item],
        *,
        stage: str,
        total: int | None = None,
        unit: str = "",
    ) -> list[Result]:
        if not items:
            return []
        results = []
        own_advance = self.worker.advance
        with self._progress.stage(stage, len(items) if total is None else total, unit) as advance:

            def advance_both(amount: int) -> None:
                own_advance(amount)
                advance(amount)

            self.worker.advance = own_advance if total is None else advance_both
            try:
                for item in items:
                    results.append(function(self.worker, item))
                    if total is None:
                        advance(1)
            finally:
                self.worker.advance = own_advance
        return results
