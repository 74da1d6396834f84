"""Keeps what a run has done apart from what Ray, Prefect or a signal raises afterwards."""

import logging
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lateshard.flows.stopping import CancelledError
from lateshard.indexing.core.errors import CheckError, ConflictError, LateshardError
from lateshard.indexing.storage.commit_files import CommitFile
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.pages import Contents
from lateshard.indexing.storage.runs import CAUSE_CHARACTERS, Journal
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.request import Request

if TYPE_CHECKING:
    from lateshard.indexing.writing.job import Job

logger = logging.getLogger("lateshard.flows")

_ENDINGS = {CheckError: "refused", ConflictError: "cancelled", CancelledError: "cancelled"}


class Outcome:
    """Code that starts a flow shares one with it, since the flow's result may not get past Prefect."""

    def __init__(self, index: str, operation: str | None) -> None:
        """A run with no `operation`, as a dry run is, leaves no trace in the index's status."""
        self._store = Store(index)
        self._journal = Journal(self._store, operation) if operation else None
        self.version: int | None = None
        """The newest that the run has published."""
        self.report: Any = None
        """Set once nothing can make the run a failure."""
        self._first_error: BaseException | None = None
        self._has_told_of_stop = False

    @staticmethod
    def of_request(request: Request) -> "Outcome":
        return Outcome(request.index, None if request.gate.dry_run else request.operation)

    def log(self) -> Log:
        """For the run to publish through."""
        return _NotingLog(self._store, self)

    def run(self, job: "Job", *arguments: Any) -> Any:
        """`job.run`, for a job that was made with `log`."""
        from lateshard.indexing.upkeep.after_write import run_and_tidy

        try:
            self.report = run_and_tidy(job, *arguments)
        except BaseException as error:
            if not isinstance(error, Exception):
                self.version = self.version or _landed(job)
            if self.version:
                self.report = job.report.but(version=self.version)
            raise
        return self.report

    def of(self, run: Callable[[], Any]) -> Any:
        """The run's report if it has one, and otherwise the first thing that went wrong. Calls may nest.

        A request to stop is still passed on, after saying what was published.
        """
        try:
            return self._journalled(run)
        except BaseException as raised:
            error = self._first_error or raised
            if isinstance(error, Exception) and not isinstance(raised, Exception):
                error = raised
            if isinstance(error, Exception) and self.report is not None:
                self._tell(f"The work is done, and the index is at version {self.report.version}.", error)
                return self.report
            self._first_error = error
            if self.version and not isinstance(error, Exception):
                self._tell(f"Version {self.version} was published before the run was stopped.", error)
            if error is raised:
                raise
        if number := getattr(error, "signal", None):  # Prefect holds SIGTERM until it has told its server.
            signal.raise_signal(number)
        raise error

    def _journalled(self, run: Callable[[], Any]) -> Any:
        """The innermost call notes the ending first, since SIGTERM may end the process before the others return."""
        if self._journal is None:
            return run()
        with self._journal.kept():
            failure = None
            try:
                return run()
            except BaseException as error:
                failure = self._first_error or error
                raise
            finally:
                self._journal.note(version=self.version, **self._ending(failure))

    def _ending(self, error: BaseException | None) -> dict[str, Any]:
        if self.report is not None:
            counts = {name: count for name, count in self.report if type(count) is int and name != "version"}
            return {"outcome": "succeeded", "counts": counts}
        if not isinstance(error, Exception):
            return {"outcome": "interrupted"}
        outcome = next((name for kind, name in _ENDINGS.items() if isinstance(error, kind)), "failed")
        cause = error.with_flags if isinstance(error, LateshardError) else f"{type(error).__name__}: {error}"
        return {"outcome": outcome, "cause": cause[:CAUSE_CHARACTERS]}

    def _tell(self, news: str, error: BaseException) -> None:
        if isinstance(error, Exception):
            logger.warning("%s This failed afterwards: %s", news, str(error) or type(error).__name__)
            return
        if news not in getattr(error, "__notes__", ()):
            error.add_note(news)
        if not self._has_told_of_stop:
            logger.warning("%s", news)
        self._has_told_of_stop = True


def _landed(job: "Job") -> int | None:
    """The version of a commit that a signal cut off from its reply."""
    with suppress(LateshardError):
        tip, seen = job.log.required_tip(), job.report.version
        for record in job.log.commit_files_from(seen + 1, tip) if tip.version > seen else ():
            if record.body.key.startswith(job.write.folder):
                return record.version
    return None


class _NotingLog(Log):
    def __init__(self, store: Store, outcome: Outcome) -> None:
        super().__init__(store)
        self._outcome = outcome

    def remember(self, record: CommitFile, contents: Contents) -> None:
        self._outcome.version = record.version
        super().remember(record, contents)
