"""The two ways in which a run is told to stop: a signal, and a cancellation on the Prefect server."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lateshard.indexing.errors import LateshardError
from lateshard.indexing.progress import Advance, Progress

SECONDS_BETWEEN_CHECKS = 5.0


class CancelledError(LateshardError):
    """Somebody cancelled the flow run."""


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM unwinds the block as Ctrl-C does, and then goes to the handler that was there before.

    The default handler would skip the clean-up, and Ray swallows what Prefect's handler raises.
    """
    before = signal.getsignal(signal.SIGTERM)
    if before in (None, signal.SIG_IGN) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received = False

    def interrupt(*_: object) -> None:
        nonlocal received
        if not received:  # A second signal must not cut the clean-up short.
            received = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        if received:
            signal.raise_signal(signal.SIGTERM)


def stop_if_cancelled() -> None:
    """Prefect stops only the runs that its own workers started, so a run has to ask."""
    import httpx
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    if context is None:
        return
    with suppress(httpx.HTTPError):  # A server that is down is no reason to drop hours of work.
        state = context.client.read_flow_run(context.flow_run.id).state
        if state.is_cancelling() or state.is_cancelled():
            raise CancelledError("The run was cancelled on the Prefect server.")


class Cancellable:
    """Shows progress, and notices a cancellation in the middle of a long stage."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown

    @contextmanager
    def stage(self, name: str, total: int, unit: str = "") -> Iterator[Advance]:
        checked = time.monotonic()

        def advance_and_check(amount: int) -> None:
            nonlocal checked
            advance(amount)
            if time.monotonic() - checked >= SECONDS_BETWEEN_CHECKS:
                stop_if_cancelled()
                checked = time.monotonic()

        with self._shown.stage(name, total, unit) as advance:
            yield advance_and_check
