"""Tells whether a folder that Ray or Prefect works in has room. Their own errors do not name it."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lateshard.indexing.core.errors import ClusterError

PROBE_BYTES = 4 << 20  # more than a new database, or the logs of a start


@dataclass(frozen=True)
class WorkFolder:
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
