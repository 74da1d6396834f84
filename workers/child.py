"""A server in a child process that cannot outlive its parent, even a parent killed outright.

The child watches its standard input, which closes when the parent dies. It sends one line back when it is
ready, and may send another to say why it stops. Everything else that it writes goes to a log that is read only
if it fails.
"""

import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self, cast

from lateshard.indexing.core.errors import ClusterError

START_SECONDS = 300  # generous, for a busy laptop: a child that fails is noticed at once
STOP_SECONDS = 30
PROBE_BYTES = 4 << 20  # more than a new database, or the logs of a start
EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception): .*", re.MULTILINE)


@dataclass(frozen=True)
class WorkFolder:
    """Where a child writes. Ray's and Prefect's own errors do not name a folder that is full."""

    path: Path
    holds: str
    variable: str
    """The one that moves it."""

    @property
    def advice(self) -> str:
        """For a failure that lack of room does not explain."""
        return f"{self.path} holds {self.holds}, and {self.variable} moves it."

    def require_space(self) -> None:
        """By a real write, since free space says nothing of quotas, inodes or permissions."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.path) as probe:
                probe.write(os.urandom(PROBE_BYTES))
                probe.flush()
        except OSError as error:
            raise ClusterError(
                f"Cannot write to {self.path}, which holds {self.holds}: {error.strerror}. "
                f"Make room there, or set {self.variable} to another folder."
            ) from error


class Child:
    """The parent's side. Starts `python -m module` without waiting for it.

    If it fails, `works_in` is the first suspect.
    """

    def __init__(
        self,
        name: str,
        module: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        folder: Path | None = None,
        works_in: WorkFolder | None = None,
    ) -> None:
        if works_in:
            works_in.require_space()
        self._works_in = works_in
        self._failure: ClusterError | None = None
        self._name = name
        self._line = ""
        self._log = tempfile.TemporaryFile(dir=works_in.path if works_in else None)  # noqa: SIM115  (closed on exit)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            cwd=folder,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the parent, which stops things in order
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def was_killed(self) -> bool:
        return (self._process.poll() or 0) < 0

    def wait_until_ready(self) -> str:
        """The line that the child announces."""
        if not self._line:
            line = self._read_line(START_SECONDS)
            if line is None:
                raise ClusterError(
                    f"{self._name} did not start in {START_SECONDS} s. Is the machine overloaded?"
                )
            if not line:
                raise self._explained("failed to start")
            self._line = line
        return self._line

    def failure(self, seconds: float = 0) -> ClusterError | None:
        """Why a child that was ready has stopped, if it has or does so within `seconds`."""
        if not self._failure and (line := self._read_line(seconds)) is not None:
            self._failure = self._explained("stopped", line)
        return self._failure

    def _read_line(self, seconds: float) -> str | None:
        """Empty if the child has ended, and None if it is silent."""
        replies = cast(IO[bytes], self._process.stdout)
        watcher = select.poll()
        watcher.register(replies, select.POLLIN)
        return replies.readline().decode().strip() if watcher.poll(seconds * 1000) else None

    def _explained(self, event: str, cause: str = "") -> ClusterError:
        if self._works_in:
            try:
                self._works_in.require_space()
            except ClusterError as error:
                return ClusterError(f"{self._name} {event}. {error}")
        return ClusterError(f"{self._name} {event}: {cause or self._last_words()}")

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").strip()
        if not log or (self._process.returncode or 0) <= 0:
            return ending("it", self._process.returncode)
        # An exception's message may run on for lines after its name.
        words = (EXCEPTION.findall(log) or log.splitlines())[-1].rstrip(".")
        return f"{words}. {self._works_in.advice}" if self._works_in else f"{words}."

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._log, self._process:
            self._stop()

    def _stop(self) -> None:
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)  # in case it was frozen
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)


def ending(subject: str, status: int | None) -> str:
    """How a process ended, in words."""
    if status == -signal.SIGKILL:
        return f"{subject} was killed by SIGKILL, as happens when the machine runs out of memory."
    if status and status < 0:
        return f"{subject} was killed by signal {-status} ({signal.strsignal(-status)})."
    return f"{subject} exited with status {status}." if status else f"{subject} has shut down."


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
