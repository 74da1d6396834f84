"""Where stages run. The engine asks a `Runner`; Ray is one, and this process is another."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from lateshard.indexing.core.precision import chosen_precision
from lateshard.indexing.core.progress import Progress, Silent

Item = TypeVar("Item")
Result = TypeVar("Result")


class Worker:
    """What a stage function may use: how its process was set up, and a way to report progress."""

    def __init__(
        self,
        advance: Callable[[int], None] = lambda amount: None,
        *,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.advance = advance
        self.threads = threads
        self.precision = chosen_precision()
        self.trust_remote_code = trust_remote_code
        self.loaded: Any = None
        """The models that it used last, which `Models.on` keeps here for its next item."""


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
