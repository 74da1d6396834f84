"""Where replicas tell each other, and the command that started them, how they are."""

import json
import logging
import time
from collections import deque
from typing import Any, Protocol

Note = dict[str, Any]

SILENT_SECONDS = 10
"""A replica whose note has not changed for this long is taken to be gone."""
FORGOTTEN_SECONDS = 3600


class Shelf(Protocol):
    """A small store that every process of one server can reach."""

    def put(self, key: str, value: bytes) -> None: ...

    def remove(self, key: str) -> None: ...

    def items(self) -> dict[str, bytes]: ...


class Board:
    """Each replica has one note, and posts it again and again while it lives."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._seen: dict[tuple[str, float], float] = {}

    def post(self, replica: str, note: Note) -> None:
        self._shelf.put(replica, json.dumps({**note, "time": time.time()}).encode())

    def withdraw(self, replica: str) -> None:
        self._shelf.remove(replica)

    def notes(self, seconds: float = SILENT_SECONDS) -> dict[str, Note]:
        """Those that were new to this reader within the last `seconds`. Nodes' clocks need not agree."""
        notes = {replica: json.loads(note) for replica, note in self._shelf.items().items()}
        keys, now = {replica: (replica, note["time"]) for replica, note in notes.items()}, time.monotonic()
        self._seen = seen = {key: self._seen.get(key, now) for key in keys.values()}
        ages = {replica: now - seen[key] for replica, key in keys.items()}
        for replica in [replica for replica, age in ages.items() if age > FORGOTTEN_SECONDS]:
            self.withdraw(replica)
        return {replica: note for replica, note in notes.items() if ages[replica] <= seconds}


class Warnings(logging.Handler):
    """Keeps the latest warnings, numbered, since a replica's own log is not on anyone's screen."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.latest: deque[tuple[int, str]] = deque(maxlen=10)

    def emit(self, record: logging.LogRecord) -> None:
        self.latest.append((self.latest[-1][0] + 1 if self.latest else 1, self.format(record)))
