"""A server in a child process that cannot outlive its parent, even a parent killed outright.

The child watches its standard input, which closes when the parent dies. It sends one line back when it is
ready, and everything else that it writes goes to a log that is read only if it fails.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self, cast

from lateshard.indexing.errors import ClusterError

START_SECONDS = 300  # generous, for a busy laptop: a child that fails is noticed at once
STOP_SECONDS = 30


class Child:
    """The parent's side. Starts `python -m module` without waiting for it.

    Unless it is `quiet`, the child writes to the parent's stderr.
    """

    def __init__(
        self,
        name: str,
        module: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        folder: Path | None = None,
        quiet: bool = True,
    ) -> None:
        self._name = name
        self._line = ""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed on exit)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log if quiet else None,
            env=environment,
            cwd=folder,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the parent, which stops things in order
        )

    def wait_until_ready(self) -> str:
        """The line that the child announces."""
        self._line = self._line or self._read_line()
        return self._line

    def wait_until_stopped(self) -> None:
        while self._process.poll() is None:
            time.sleep(0.2)

    def _read_line(self) -> str:
        replies = cast(IO[bytes], self._process.stdout)
        watcher = select.poll()
        watcher.register(replies, select.POLLIN)
        if not watcher.poll(START_SECONDS * 1000):
            raise ClusterError(f"{self._name} did not start in {START_SECONDS} s. Is the machine overloaded?")
        if line := replies.readline().decode().strip():
            return line
        self._stop()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise ClusterError(f"{self._name} failed to start: {last_words or 'it was killed'}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._log, self._process:
            self._stop()

    def _stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)


@contextmanager
def tied_to_parent() -> Iterator[Callable[[str], None]]:
    """The child's side. Raises SystemExit in the block when it is time to stop. Its value sends the line."""
    replies = os.dup(1)
    os.dup2(2, 1)
    main_thread = threading.get_ident()

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not cut the clean-up short
        raise SystemExit

    def watch() -> None:
        os.read(0, 1)
        signal.pthread_kill(main_thread, signal.SIGTERM)

    def announce(line: str) -> None:
        with suppress(BrokenPipeError):
            os.write(replies, f"{line}\n".encode())

    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=watch, daemon=True).start()
    yield announce


def sleep_until_stopped() -> None:
    # In short sleeps, since a signal that another thread receives does not wake this one.
    while True:
        time.sleep(0.2)


@contextmanager
def environment(values: Mapping[str, str], also_restore: Sequence[str] = ()) -> Iterator[None]:
    """Set environment variables for a block, and then put back what was there."""
    before = {name: os.environ.get(name) for name in (*values, *also_restore)}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
