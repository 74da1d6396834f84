"""Where replicas tell each other, and the command that started them, how they are."""

import json
import logging
import time
from collections import deque
from typing import Any, Protocol

Heartbeat = dict[str, Any]

SILENT_SECONDS = 10
"""A replica whose heartbeat has not changed for this long is taken to be gone."""
FORGOTTEN_SECONDS = 3600


class HeartbeatTable(Protocol):
    """Each replica's latest heartbeat, where every process of one server can reach it."""

    def put(self, replica: str, value: bytes) -> None: ...

    def remove(self, replica: str) -> None: ...

    def items(self) -> dict[str, bytes]: ...


class Heartbeats:
    """Each replica has one heartbeat, and posts it again and again while it lives."""

    def __init__(self, table: HeartbeatTable) -> None:
        self._table = table
        self._seen: dict[tuple[str, float], float] = {}

    def post(self, replica: str, beat: Heartbeat) -> None:
        self._table.put(replica, json.dumps({**beat, "time": time.time()}).encode())

    def withdraw(self, replica: str) -> None:
        self._table.remove(replica)

    def recent(self, seconds: float = SILENT_SECONDS) -> dict[str, Heartbeat]:
        """Those that were new to this reader within the last `seconds`. Nodes' clocks need not agree."""
        beats = {replica: json.loads(beat) for replica, beat in self._table.items().items()}
        stamps, now = {replica: (replica, beat["time"]) for replica, beat in beats.items()}, time.monotonic()
        self._seen = seen = {stamp: self._seen.get(stamp, now) for stamp in stamps.values()}
        ages = {replica: now - seen[stamp] for replica, stamp in stamps.items()}
        for replica in [replica for replica, age in ages.items() if age > FORGOTTEN_SECONDS]:
            self.withdraw(replica)
        return {replica: beat for replica, beat in beats.items() if ages[replica] <= seconds}


class Warnings(logging.Handler):
    """Keeps the latest warnings, numbered, since a replica's own log is not on anyone's screen."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.latest: deque[tuple[int, str]] = deque(maxlen=10)

    def emit(self, record: logging.LogRecord) -> None:
        self.latest.append((self.latest[-1][0] + 1 if self.latest else 1, self.format(record)))
