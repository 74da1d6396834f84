"""Choosing what runs a checkpoint's networks on a device."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.encoders.batching import pad
from lateshard.indexing.encoders.checkpoint import Checkpoint
from lateshard.indexing.encoders.config import Role
from lateshard.indexing.encoders.once import once
from lateshard.indexing.encoders.onnx_backend import MODEL_FILE, OnnxBackend, Probe, export
from lateshard.indexing.encoders.tokenizer import Tokenizer
from lateshard.indexing.errors import ModelError, StoreError

if TYPE_CHECKING:
    from lateshard.indexing.encoders.torch_backend import TorchBackend

log = logging.getLogger("lateshard.encoders")

QueryBackend = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Ids and attention mask, int64 [batch, tokens], give the network's output in fp32."""

_PROBE_TEXT = "How far does light travel in 3 years, and who first measured it?"
_LONG_PROBE_TOKENS = 160
"""More than the window of ModernBERT's local attention."""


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
        exported = self._onnx() if self.device == "cpu" else None
        if exported is not None:
            return exported
        networks = self.checkpoint.loaded.networks
        backend = self.documents if networks["query"] is networks["document"] else self._torch("query")
        if self.device.startswith("cuda"):
            from lateshard.indexing.encoders.graphs import GraphedQueries

            return GraphedQueries(backend, self.checkpoint.query_tokenizer.framing)
        return lambda ids, mask: backend(ids, mask).cpu().numpy()

    def _torch(self, role: Role) -> "TorchBackend":
        from lateshard.indexing.encoders.torch_backend import TorchBackend

        backend = TorchBackend(self.checkpoint.loaded.networks[role], "cpu", self._threads)
        if self.device == "cpu":
            return backend
        return backend.accelerated(self.device, *_probes(self.checkpoint.document_tokenizer)[0])

    def _onnx(self) -> OnnxBackend | None:
        probes = _probes(self.checkpoint.query_tokenizer)
        try:
            folder = self.checkpoint.derived("onnx", lambda new: export(self._torch("query"), probes, new))
        except StoreError as error:
            log.warning("Queries will be encoded by torch, which is slower. %s", error)
            return None
        if not (folder / MODEL_FILE).exists():
            return None
        try:
            return OnnxBackend(folder / MODEL_FILE, self._threads)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise ModelError(
                f"Cannot load the export of {self.checkpoint.pin.name!r}. "
                f"Delete {folder}, and it will be made again. ({error})"
            ) from error


def _probes(tokenizer: Tokenizer) -> list[Probe]:
    """Inputs that differ in each way that a trace could mistake for a constant: rows, length and padding."""
    framing, body = tokenizer.framing, np.array(tokenizer.tokens(_PROBE_TEXT))
    most = framing.max_tokens - len(framing.head) - len(framing.tail)

    def probe(*lengths: int) -> Probe:
        bodies = [np.resize(body, min(length, most)).tolist() for length in lengths]
        return pad([np.array([*framing.head, *ids, *framing.tail]) for ids in bodies], framing.pad)

    return [probe(12, 7), probe(3), probe(1, 9, 5), probe(_LONG_PROBE_TOKENS)]
