"""The flow that retrains, compacts and collects."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from lateshard.flows import inputs
from lateshard.flows.outcome import Outcome
from lateshard.flows.placement import Placement
from lateshard.flows.run import as_task, flow, pool, recorded
from lateshard.flows.shown import public
from lateshard.indexing.core.runner import Item, Result, Runner, Worker
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import HEARTBEAT, begin
from lateshard.indexing.upkeep import maintain as maintenance
from lateshard.indexing.upkeep.maintain import MaintenanceReport
from lateshard.indexing.writing.visibility import Visibility


@flow("maintain")
def maintain(
    index: str,
    retain_days: float | None = None,
    grace_hours: float | None = None,
    trust_remote_code: bool = False,
    placement: Placement = Placement(),
) -> MaintenanceReport:
    """Retrain the codebook if drift calls for it, merge small shards, and delete what is no longer needed."""
    facts: dict[str, Any] = {"index": public(Store(index).url)}

    def work(outcome: Outcome) -> MaintenanceReport:
        log = outcome.log(index)
        inputs.require_shared(log.store.url)
        with ExitStack() as stack:
            outcome.report = report = maintenance.maintain(
                log,
                _OnDemand(stack, log, placement, trust_remote_code),
                as_task,
                retain_days=retain_days,
                grace_hours=grace_hours,
                trust_remote_code=trust_remote_code,
            )
            for name, value in report.model_dump().items():
                is_part = isinstance(value, dict)
                facts.update(
                    {f"{name}.{key}": each for key, each in value.items()} if is_part else {name: value}
                )
        return report

    return recorded("maintain", work, lambda: facts)


class _OnDemand:
    """A `Runner` that starts Ray for its first item, since most runs have nothing for a worker to do."""

    def __init__(self, stack: ExitStack, log: Log, placement: Placement, trust_remote_code: bool) -> None:
        self._stack = stack
        self._log = log
        self._placement = placement
        self._trust_remote_code = trust_remote_code

    @cached_property
    def _workers(self) -> Runner:
        mark = begin(self._log, resumable=True)  # a new file, by which workers show that they see the store
        self._stack.callback(self._log.store.delete, [mark.key(HEARTBEAT)])
        probe = Visibility(mark, ()).check
        return self._stack.enter_context(pool(self._placement, self._trust_remote_code, probe))

    def map(
        self, function: Callable[[Worker, Item], Result], items: Sequence[Item], **progress: Any
    ) -> list[Result]:
        return self._workers.map(function, items, **progress) if items else []
