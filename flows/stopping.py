"""The two ways in which a run is told to stop: a signal, and a cancellation on the Prefect server."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.core.progress import Advance, Progress

SECONDS_BETWEEN_CHECKS = 5.0

_unasked_until: dict[UUID, float] = {}
"""For each run whose server has failed to answer."""


class CancelledError(LateshardError):
    """Somebody cancelled the flow run."""


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM unwinds the block as Ctrl-C does, and then goes to the handler that was there before.

    The default handler would skip the clean-up, and Ray swallows what Prefect's handler raises.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread
    }
    replaced = {
        number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)
    }
    received: set[int] = set()
    retries: list[threading.Timer] = []
    report_unraisable = sys.unraisablehook
    dropped, may_raise = False, True

    def interrupt(number: int, _frame: object) -> None:
        nonlocal dropped
        # Supervisors often send SIGTERM twice, and the second must not cut the clean-up short.
        is_repeat = number == signal.SIGTERM and number in received and not dropped
        received.add(number)
        if may_raise and not is_repeat:
            dropped = False
            raise KeyboardInterrupt

    def retry(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops whatever is raised in a `__del__`, so an interrupt that lands in one is sent again."""
        nonlocal dropped, may_raise
        if unraisable.exc_type is not KeyboardInterrupt or not received:
            report_unraisable(unraisable)
            return
        dropped, may_raise = True, False
        retries.append(threading.Timer(0.05, os.kill, (os.getpid(), max(received))))
        retries[-1].start()
        may_raise = True

    for number in replaced:
        signal.signal(number, interrupt)
    if replaced:
        sys.unraisablehook = retry
    try:
        yield
    except Exception:
        if received:  # Some libraries, pydantic for one, turn an interrupt into an error of their own.
            raise KeyboardInterrupt from None
        raise
    finally:
        may_raise = False
        for timer in retries:
            timer.cancel()
            timer.join()
        if replaced:
            sys.unraisablehook = report_unraisable
        for number, handler in replaced.items():
            signal.signal(number, handler)
        if signal.SIGTERM in received:
            signal.raise_signal(signal.SIGTERM)
    if dropped:
        raise KeyboardInterrupt


def stop_if_cancelled() -> None:
    """Prefect stops only the runs that its own workers started, so a run has to ask."""
    import httpx
    from prefect.context import FlowRunContext

    from lateshard.flows.outage import REST_SECONDS, impatient_client

    context = FlowRunContext.get()
    if context is None or time.monotonic() < _unasked_until.get(context.flow_run.id, 0):
        return
    try:
        with impatient_client() as client:
            state = client.read_flow_run(context.flow_run.id).state
    except httpx.HTTPError:  # A server that is down is no reason to drop hours of work, or to slow it.
        _unasked_until[context.flow_run.id] = time.monotonic() + REST_SECONDS
        return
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
