"""The `Runner` that runs stages on Ray actors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self

from lateshard.indexing.core.errors import ClusterError, InputError
from lateshard.indexing.core.progress import Progress, Silent
from lateshard.indexing.core.runner import Item, Result, Worker
from lateshard.workers.cluster import connect, require_cluster

if TYPE_CHECKING:
    from lateshard.workers.actor_group import ActorGroup
    from lateshard.workers.sizing import Allocation


class RayRunner:
    """A context manager. Actors start when a stage needs them, and keep their models until the block ends.

    It uses the enclosing `connect()`, or makes its own. `probe` runs on each actor before its first item,
    and refuses the actor by raising a LateshardError. Run one stage at a time.
    """

    allocation: Allocation  # known inside the block

    def __init__(
        self,
        workers: int | None = None,
        gpus_per_worker: float | None = None,
        trust_remote_code: bool = False,
        progress: Progress | None = None,
        probe: Callable[[], None] | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"The number of workers must be 1 or more, not {workers}.")
        gpus = gpus_per_worker or 0
        if not (gpus == 0 or 0.001 <= gpus < 1 or (gpus >= 1 and gpus % 1 == 0)):
            raise InputError(f"GPUs per worker must be a whole number, or a share of one GPU, not {gpus}.")
        self._workers = workers
        self._gpus_per_worker = gpus_per_worker
        self._trust_remote_code = trust_remote_code
        self._progress = progress or Silent()
        self._probe = probe
        self._actors: ActorGroup | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(connect())
            # These import Ray, which by now has loaded while the cluster started.
            from lateshard.workers.actor_group import ActorGroup
            from lateshard.workers.capacity import fit

            with _naming_a_loss():
                self.allocation, capacity = fit(self._workers, self._gpus_per_worker)
            self._actors = ActorGroup(
                self.allocation, capacity.autoscales, self._trust_remote_code, self._probe
            )
            stack.callback(self._actors.close)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._actors = None
        self._exit.close()

    def map(
        self,
        function: Callable[[Worker, Item], Result],
        items: Sequence[Item],
        *,
        stage: str,
        total: int | None = None,
        unit: str = "",
    ) -> list[Result]:
        from lateshard.workers.dispatch import Dispatch

        if self._actors is None:
            raise ClusterError("This runner is not open. Use it inside `with RayRunner() as runner:`.")
        if not items:
            return []
        with (
            _naming_a_loss(),
            self._progress.stage(stage, len(items) if total is None else total, unit) as advance,
        ):
            return Dispatch(self._actors, stage, function, items, advance, counts_items=total is None).run()


@contextmanager
def _naming_a_loss() -> Iterator[None]:
    """A lost cluster is the cause of whatever Ray raises meanwhile."""
    require_cluster()
    try:
        yield
    except Exception:
        require_cluster()
        raise
