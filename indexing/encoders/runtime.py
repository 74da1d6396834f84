"""Choosing what runs a checkpoint's networks on a device."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.encoders.checkpoint import Checkpoint
from lateshard.indexing.encoders.config import Role
from lateshard.indexing.encoders.once import once

if TYPE_CHECKING:
    from lateshard.indexing.encoders.torch_backend import TorchBackend

QueryBackend = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Ids and attention mask, int64 [batch, tokens], give the network's output in fp32."""


class Runtime:
    def __init__(self, checkpoint: Checkpoint, device: str, threads: int | None) -> None:
        self.checkpoint = checkpoint
        self.device = device
        self._threads = threads

    @once
    def documents(self) -> "TorchBackend":
        return self._torch("document")

    @once
    def queries(self) -> QueryBackend:
        backend = self._torch("query")
        return lambda ids, mask: backend(ids, mask).cpu().numpy()

    def _torch(self, role: Role) -> "TorchBackend":
        from lateshard.indexing.encoders.torch_backend import TorchBackend

        return TorchBackend(self.checkpoint.loaded.networks[role], self.device, self._threads)
