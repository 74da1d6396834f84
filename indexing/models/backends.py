"""Choosing what runs a checkpoint's networks on a device."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from lateshard.indexing.core.errors import ModelError, StoreError
from lateshard.indexing.core.precision import Precision
from lateshard.indexing.models.checkpoint import FAILURE_FILE, Checkpoint
from lateshard.indexing.models.config import Role
from lateshard.indexing.models.once import once
from lateshard.indexing.models.onnx_backend import MODEL_FILE, MOST_THREADS, OnnxBackend, export
from lateshard.indexing.models.trial_inputs import trial_inputs

if TYPE_CHECKING:
    import torch

    from lateshard.indexing.models.torch_backend import TorchBackend

T = TypeVar("T")
log = logging.getLogger("lateshard.encoders")

QueryBackend = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Ids and attention mask, int64 [batch, tokens], give the network's output in fp32."""
DocumentBackend = Callable[[np.ndarray, np.ndarray], "torch.Tensor"]
"""The same, with the output on the device."""


class Compute(NamedTuple):
    """Where and how a model runs. It changes speed, and the vectors only by rounding."""

    device: str
    threads: int | None
    precision: Precision


class Backends:
    """The quickest accurate back end for a checkpoint's documents, and for its queries."""

    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        self.checkpoint = checkpoint
        self.device, self._threads, self._precision = compute

    @once
    def documents(self) -> DocumentBackend:
        import torch

        quantised = self._int8("document", self._threads or torch.get_num_threads())
        if quantised is None:
            return self._torch_documents
        return lambda ids, mask: torch.from_numpy(quantised(ids, mask))

    @once
    def queries(self) -> QueryBackend:
        threads = self._threads or min(_cores(), MOST_THREADS)
        if self.device == "cpu" and (compiled := self._int8("query", threads) or self._onnx(threads)):
            return compiled
        backend = self._torch_documents if self._has_one_network() else self._torch("query")
        if self.device.startswith("cuda"):
            from lateshard.indexing.models.graphs import GraphedQueries

            return GraphedQueries(backend, self.checkpoint.query_tokenizer.framing)
        return lambda ids, mask: backend(ids, mask).cpu().numpy()

    def _has_one_network(self) -> bool:
        return len(set(self.checkpoint.loaded.networks.values())) == 1

    @once
    def _torch_documents(self) -> "TorchBackend":
        return self._torch("document")

    def _torch(self, role: Role) -> "TorchBackend":
        from lateshard.indexing.models.torch_backend import TorchBackend

        backend = TorchBackend(self.checkpoint.loaded.networks[role], "cpu", self._threads)
        if self.device == "cpu":
            return backend
        trial = trial_inputs(self.checkpoint.document_tokenizer)[0]
        return backend.accelerated(self.device, *trial, try_half=self._precision == "auto")

    def _onnx(self, threads: int) -> OnnxBackend | None:
        def make(folder: Path) -> None:
            export(self._torch("query"), trial_inputs(self.checkpoint.query_tokenizer), folder)

        return self._compiled("onnx", make, lambda folder: OnnxBackend(folder / MODEL_FILE, threads))

    def _int8(self, role: Role, threads: int) -> QueryBackend | None:
        if self.device != "cpu" or self._precision == "fp32":
            return None
        from lateshard.indexing.models.int8 import network

        def load(folder: Path) -> QueryBackend:
            file = folder / role if (folder / role).exists() else folder / "document"
            expansion = self.checkpoint.pin.config.get("expansion") if role == "query" else None
            return network.Int8Backend(file, threads, expansion["length"] if expansion else 0)

        return self._compiled(f"int8-{network.FORM}", self._convert, load) if network.can_run() else None

    def _convert(self, folder: Path) -> None:
        from lateshard.indexing.models.int8.conversion import convert

        networks = {"document": (self._torch("document"), trial_inputs(self.checkpoint.document_tokenizer))}
        if not self._has_one_network():
            networks["query"] = self._torch("query"), trial_inputs(self.checkpoint.query_tokenizer)
        convert(networks, folder)

    def _compiled(self, name: str, make: Callable[[Path], None], load: Callable[[Path], T]) -> T | None:
        """A form of the model that is made and checked once for all processes. None if it did not pass."""
        try:
            folder = self.checkpoint.derived(name, make)
        except StoreError as error:
            log.warning("The model runs in a slower form. %s", error)
            return None
        if (folder / FAILURE_FILE).exists():
            return None
        try:
            return load(folder)
        except Exception as error:  # ONNX Runtime's and Arrow's errors have no common base.
            raise ModelError(
                f"Cannot load the compiled form of {self.checkpoint.pin.name!r}. "
                f"Delete {folder}, and it will be made again. ({error})"
            ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
