"""A line of JSON for each request: who sent it, its route and its status. Nothing of a query or a document."""

import json
import os
import re
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

MOST_WAITING = 50_000
WRITE_SECONDS = 0.2
_ID = re.compile(r"(/v1/indexes/[^/]*/documents/).*", re.DOTALL)


class AccessLog:
    """A thread writes the lines, so that a pipe which nobody reads holds up no request. Then they are dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[tuple[float, float, str | None, str, str, int]] = deque(maxlen=MOST_WAITING)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._write, name="lateshard-access-log", daemon=True)
        self._thread.start()

    def add(self, began: float, key: str | None, method: str, path: str, status: int) -> None:
        self._waiting.append((began, time.time() - began, key, method, path[:200], status))

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _write(self) -> None:
        while True:
            is_last = self._closed.wait(WRITE_SECONDS)
            while self._waiting:
                with suppress(OSError):
                    os.write(self._descriptor, _line(*self._waiting.popleft()))
            if is_last:
                return


def _line(began: float, seconds: float, key: str | None, method: str, path: str, status: int) -> bytes:
    route = path if method == "POST" and status != 405 else _ID.sub(r"\1{id}", path)
    when = datetime.fromtimestamp(began, UTC).isoformat(timespec="milliseconds")
    fields = {"time": when, "key": key, "route": f"{method} {route}", "status": status}
    return json.dumps(fields | {"ms": round(1000 * seconds, 1)}).encode() + b"\n"
