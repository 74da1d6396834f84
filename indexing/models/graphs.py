"""Encoding queries under CUDA graphs. A query's kernels take less time to run than to launch one by one."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from lateshard.indexing.models import private_torch
from lateshard.indexing.models.config import Framing
from lateshard.indexing.models.torch_backend import TorchBackend, agrees

log = logging.getLogger("lateshard.encoders")

ROWS = (1, 4, 16, 32)
WIDTHS = (32, 64, 128)
"""A batch is padded to the next of each. A larger one keeps the GPU busy without a graph."""

Forward = Callable[[], torch.Tensor]

_CAPTURING = threading.Lock()


def capture(forward: Forward, device: str) -> Forward:
    """Record the kernels of `forward`. The result runs them again, into the same output."""
    with _CAPTURING, torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        forward()  # Libraries set themselves up for a new stream, which a graph cannot record.
        torch.cuda.current_stream().synchronize()
        memory = torch.cuda.graph_pool_handle()
        try:
            graph, output = _record(forward, memory)
        except RuntimeError:
            # A failed capture leaves torch's allocator and random generator believing that it goes on.
            with suppress(RuntimeError):
                private_torch.stop_allocating_to(memory)
            _record(lambda: torch.zeros(1, device=device), None)
            raise

    def replay() -> torch.Tensor:
        with torch.cuda.device(device):
            graph.replay()
        return output

    return replay


def _record(forward: Forward, memory: object) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(memory, capture_error_mode="thread_local")  # Other threads may go on using the GPU.
    try:
        return graph, forward()
    finally:
        graph.capture_end()


@dataclass(frozen=True)
class _Graph:
    inputs: torch.Tensor
    """Ids and mask, [2, rows, width]."""
    replay: Forward


class GraphedQueries:
    """A graph for each bucket, captured when first needed. Threads may share it, one at a time."""

    def __init__(
        self, backend: TorchBackend, framing: Framing, record: Callable[[Forward, str], Forward] = capture
    ) -> None:
        self._backend = backend
        self._framing = framing
        self._record = record
        self._lock = threading.Lock()
        self.graphs: dict[tuple[int, int], _Graph | None] = {}
        """None for a bucket that has to run eagerly."""

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        rows = next((rows for rows in ROWS if rows >= len(ids)), None)
        width = next((width for width in WIDTHS if ids.shape[1] <= width <= self._framing.max_tokens), None)
        if rows and width:
            with self._lock:
                if (rows, width) not in self.graphs:
                    self.graphs[rows, width] = self._checked(rows, width, ids, mask)
                if graph := self.graphs[rows, width]:
                    return self._run(graph, ids, mask).numpy()
        return self._backend(ids, mask).cpu().numpy()

    def _checked(self, rows: int, width: int, ids: np.ndarray, mask: np.ndarray) -> _Graph | None:
        """The graph is captured on one input and checked on another, which shows a value taken as constant."""
        expected = self._backend(ids, mask).cpu()
        try:
            inputs = torch.from_numpy(self._blank(rows, width)).to(self._backend.device)
            with torch.no_grad():
                graph = _Graph(
                    inputs, self._record(lambda: self._backend.network(*inputs), self._backend.device)
                )
            if agrees(self._run(graph, ids, mask), expected):
                return graph
            cause = "its output differs from the model's own"
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
        log.warning("Queries of up to %d tokens run with no CUDA graph, which is slower: %s", width, cause)
        return None

    def _blank(self, rows: int, width: int) -> np.ndarray:
        """Each row attends to its first token, since attending to nothing gives NaN."""
        inputs = np.zeros((2, rows, width), np.int64)
        inputs[0], inputs[1, :, 0] = self._framing.pad, 1
        return inputs

    def _run(self, graph: _Graph, ids: np.ndarray, mask: np.ndarray) -> torch.Tensor:
        rows, width = ids.shape
        inputs = self._blank(*graph.inputs.shape[1:])
        inputs[:, :rows, :width] = ids, mask
        graph.inputs.copy_(torch.from_numpy(inputs))
        output = graph.replay()[:rows].to("cpu", copy=True)
        # Cut by width and not by the mask: ColBERT's mask tokens are not attended to, but they are scored.
        return output[:, :width] if output.ndim == 3 else output
