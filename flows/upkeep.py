"""The flow that retrains, compacts and collects."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from prefect import flow

from lateshard.flows import inputs
from lateshard.flows.outcome import Outcome
from lateshard.flows.placement import Placement
from lateshard.flows.run import as_task, ray_runner, recorded
from lateshard.flows.shown import discreet, public
from lateshard.indexing.core.runner import Item, Result, Runner, Worker
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import HEARTBEAT, begin
from lateshard.indexing.upkeep import maintain as maintenance
from lateshard.indexing.upkeep.maintain import MaintenanceReport
from lateshard.indexing.writing.visibility import Visibility


@discreet
@flow(name="lateshard-maintain", persist_result=False)
def maintain(
    index: str,
    retain_days: float | None = None,
    grace_hours: float | None = None,
    trust_remote_code: bool = False,
    placement: Placement = Placement(),
) -> MaintenanceReport:
    """Retrain the codebook if drift calls for it, merge small shards, and delete what is no longer needed."""
    settings = {
        "retain_days": retain_days,
        "grace_hours": grace_hours,
        "trust_remote_code": trust_remote_code,
    }
    return keep_up(Outcome(index, "maintain"), index, placement, **settings)


def keep_up(outcome: Outcome, index: str, placement: Placement, **settings: Any) -> MaintenanceReport:
    """The body of the flow."""

    def work() -> MaintenanceReport:
        log = outcome.log()
        inputs.require_shared(log.store.url)
        with ExitStack() as stack:
            runner = _OnDemand(stack, log, placement, settings["trust_remote_code"])
            outcome.report = maintenance.maintain(log, runner, as_task, **settings)
        return outcome.report

    def facts() -> dict[str, Any]:
        found = {"index": public(Store(index).url)}
        for name, value in outcome.report or ():
            is_part = isinstance(value, Value)
            found |= {f"{name}.{key}": each for key, each in value} if is_part else {name: value}
        return found

    return recorded("maintain", outcome, work, facts)


class _OnDemand:
    """A `Runner` that starts Ray for its first item, since most runs have nothing for a worker to do."""

    def __init__(self, stack: ExitStack, log: Log, placement: Placement, trust_remote_code: bool) -> None:
        self._stack = stack
        self._log = log
        self._placement = placement
        self._trust_remote_code = trust_remote_code

    @cached_property
    def _runner(self) -> Runner:
        mark = begin(self._log, resumable=True)  # a new file, by which workers show that they see the store
        self._stack.callback(self._log.store.delete, [mark.key(HEARTBEAT)])
        probe = Visibility(mark, ()).check
        return self._stack.enter_context(ray_runner(self._placement, self._trust_remote_code, probe))

    def map(
        self, function: Callable[[Worker, Item], Result], items: Sequence[Item], **progress: Any
    ) -> list[Result]:
        return self._runner.map(function, items, **progress) if items else []
