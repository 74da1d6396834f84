"""Shows on stderr how far a stage has come: a bar on a terminal, and an occasional line elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Protocol, TextIO

Advance = Callable[[int], None]

SECONDS_BETWEEN_LINES = 10.0
BRIEF_SECONDS = 0.5
"""A stage that ends sooner leaves no line: its rate would mean nothing."""


class Progress(Protocol):
    def stage(self, name: str, total: int, unit: str = "") -> AbstractContextManager[Advance]:
        """Follow one stage. The value is a function to call with each amount of finished work."""
        ...


class Silent:
    def stage(self, name: str, total: int, unit: str = "") -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount: None)


class Display:
    def __init__(self, stream: TextIO | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream = stream or sys.stderr
        self._clock = clock

    def stage(self, name: str, total: int, unit: str = "") -> AbstractContextManager[Advance]:
        show = self._bar if self._stream.isatty() else self._lines
        return show(name, total, unit)

    @contextmanager
    def _bar(self, name: str, total: int, unit: str) -> Iterator[Advance]:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description:<17}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[summary]}", markup=False),
            console=Console(file=self._stream),
            redirect_stdout=False,  # stdout belongs to --json
        )
        task = bar.add_task(name, total=total, summary=summary(0, total, unit, 0))
        started, done = self._clock(), 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            bar.update(task, completed=done, summary=summary(done, total, unit, self._clock() - started))

        with bar:
            yield advance
            # A total may be an estimate, and a finished stage shows a full bar.
            final = summary(done, done, unit, self._clock() - started)
            bar.update(task, total=1, completed=1, summary=final)
            bar.live.transient = self._clock() - started < BRIEF_SECONDS

    @contextmanager
    def _lines(self, name: str, total: int, unit: str) -> Iterator[Advance]:
        started = written = self._clock()
        done = 0

        def write(out_of: int) -> None:
            nonlocal written
            written = self._clock()
            self._stream.write(f"{name}: {summary(done, out_of, unit, written - started)}\n")
            self._stream.flush()

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            if done < total and self._clock() - written >= SECONDS_BETWEEN_LINES:
                write(total)

        yield advance
        if self._clock() - started >= BRIEF_SECONDS:
            write(done)


def summary(done: int, total: int, unit: str, seconds: float) -> str:
    """For example "5/20 files, 0.5/s, 0:00:30 left", and at the end "20 files, 0.5/s, in 0:00:40".

    Steps that have no unit get no rate, and a lone step gets no count.
    """
    elapsed = timedelta(seconds=round(seconds))
    if done >= total and (not unit or done <= 1):
        return f"done in {elapsed}"
    count = f"{done:,}" if done >= total else f"{done:,}/{total:,}"
    parts = [f"{count} {unit}".rstrip()]
    if done <= 0 or seconds <= 0:
        return parts[0]
    rate = done / seconds
    if unit:
        parts.append(f"{rate:,.0f}/s" if rate >= 1000 else f"{rate:,.1f}/s")
    parts.append(
        f"in {elapsed}" if done >= total else f"{timedelta(seconds=round((total - done) / rate))} left"
    )
    return ", ".join(parts)
