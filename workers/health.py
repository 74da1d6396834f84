"""Notices that the Ray cluster has gone, while there is still time to say so.

Ray ends its driver's process a minute after the head dies, unless the driver has disconnected by then. It also
does so, without a word, if the raylet dies while the driver has something in the object store.
"""

import logging
import socket
import threading
import time
from urllib.parse import urlsplit

import ray

from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.child import Child
from lateshard.workers.processes import find_raylet, is_alive

logger = logging.getLogger("lateshard.workers")

LOOK_SECONDS = 1.0
SILENT_HEAD_SECONDS = 30.0  # A head with fault tolerance may come back,
SILENT_LOCAL_HEAD_SECONDS = 3.0  # but a local one never does.
UNNOTICED_SECONDS = 5.0
LAST_WORDS_SECONDS = 5.0


class Health:
    """Watches the cluster that this process is connected to, from now until `close`."""

    def __init__(self, address: str | None, head: Child | None) -> None:
        context = ray.get_runtime_context()
        self._address = address or context.gcs_address
        self._head = head
        self._through_client = ray.util.client.ray.is_connected()
        self._raylet = None if self._through_client else find_raylet(context.get_node_id())
        self._control = None if self._through_client else urlsplit(f"//{context.gcs_address}")
        self._patience = SILENT_LOCAL_HEAD_SECONDS if head else SILENT_HEAD_SECONDS
        self._heard = self._asked = time.monotonic()
        self._loss: ClusterError | None = None
        self._looking = threading.Lock()
        self._noticed = threading.Event()
        threading.Thread(target=self._watch, name="lateshard-ray-health", daemon=True).start()

    def require(self) -> None:
        """Cheap, so call it before each use of Ray."""
        if loss := self._find_loss():
            self._noticed.set()
            raise loss

    def close(self) -> None:
        self._noticed.set()

    def _watch(self) -> None:
        while not self._noticed.wait(LOOK_SECONDS):
            self._ask_head()
            if loss := self._find_loss():
                # The caller is busy, or stuck in a call to Ray, and may never learn of it.
                if not self._noticed.wait(UNNOTICED_SECONDS):
                    logger.error("%s", loss)
                return

    def _ask_head(self) -> None:
        if not self._control:
            return
        try:
            socket.create_connection(
                (self._control.hostname, self._control.port or 0), LOOK_SECONDS * 5
            ).close()
        except OSError:
            self._asked = time.monotonic()
        else:
            self._heard = time.monotonic()

    def _find_loss(self) -> ClusterError | None:
        with self._looking:
            self._loss = self._loss or self._look()
            return self._loss

    def _look(self) -> ClusterError | None:
        has_raylet = self._raylet is None or is_alive(self._raylet)
        if self._head and (failure := self._head.failure(0 if has_raylet else LAST_WORDS_SECONDS)):
            return failure
        if not has_raylet:
            cause = "its raylet on this machine has died"
        elif self._asked - self._heard > self._patience:
            cause = f"its head has not answered for {self._patience:g} s"
        elif self._through_client and not ray.util.client.ray.is_connected():
            cause = "its head has dropped the connection"
        else:
            return None
        if self._head:
            return ClusterError(f"The local Ray stopped: {cause}.")
        return ClusterError(
            f"The Ray cluster at {self._address} was lost: {cause}. See its logs, and run this again when it is back."
        )
