"""Grouping model inputs into padded batches."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import numpy as np

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.models.gpu_turns import turn
from lateshard.indexing.models.memory import is_out_of_memory
from lateshard.indexing.models.tokenizer import Tokenizer

T = TypeVar("T")
log = logging.getLogger("lateshard.encoders")

CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 65536
QUERY_BATCH_TOKENS = 1024
MOST_ROWS = 1024
"""However short the texts: SPLADE holds a weight for the whole vocabulary for each."""
WINDOW = 4096
"""Passages that are tokenised and sorted by length together."""
LEAST_TURN = 1024
"""Fewer passages than this, such as an upsert's, do not wait for a turn on the GPU."""

Window = tuple[int, list[np.ndarray]]
"""The first passage's number, and each one's ids."""


class PaddedBatch(NamedTuple):
    """`rows` says which inputs these are. `ids` and `mask` are int64 [rows, longest input]."""

    rows: np.ndarray
    ids: np.ndarray
    mask: np.ndarray

    def occurrences(self, token: int | None) -> int:
        return int(np.count_nonzero(self.ids[self.mask.astype(bool)] == token))


def pad(inputs: Sequence[np.ndarray], filler: int, least_width: int = 1) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.fromiter(map(len, inputs), np.int64, len(inputs))
    mask = np.arange(max(lengths.max(), least_width)) < lengths[:, None]
    ids = np.full(mask.shape, filler, np.int64)
    ids[mask] = np.concatenate(inputs)
    return ids, mask.astype(np.int64)


def query_batches(inputs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The rows of each batch."""
    waiting = _longest_first(inputs)
    while len(waiting):
        rows = _within(QUERY_BATCH_TOKENS, inputs, waiting)
        waiting = waiting[len(rows) :]
        yield rows


def _longest_first(inputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.argsort([-len(ids) for ids in inputs], kind="stable")


def _within(budget: int, inputs: Sequence[np.ndarray], waiting: np.ndarray) -> np.ndarray:
    """As many waiting rows as fit a budget when padded to the length of the first."""
    return waiting[: np.clip(budget // max(1, len(inputs[waiting[0]])), 1, MOST_ROWS)]


class PassageBatcher:
    """Runs a function over batches of similar lengths, under a budget of tokens with padding."""

    def __init__(self, tokenizer: Tokenizer, device: str) -> None:
        self._tokenizer = tokenizer
        self._device = device
        self._on_cpu = device == "cpu"
        self.budget = CPU_BATCH_TOKENS if self._on_cpu else GPU_BATCH_TOKENS

    def run(self, passages: Sequence[Passage], limit: int, encode: Callable[[PaddedBatch], T]) -> Iterator[T]:
        windows = self._windows(passages, limit)
        ready = list(islice(windows, 1))  # A turn on the GPU is not for tokenising.
        with nullcontext() if self._on_cpu or len(passages) < LEAST_TURN else turn(self._device):
            yield from self._batches(chain(ready, windows), encode)

    def _batches(self, windows: Iterator[Window], encode: Callable[[PaddedBatch], T]) -> Iterator[T]:
        for first, inputs in windows:
            waiting = _longest_first(inputs)
            while len(waiting):
                rows = _within(self.budget, inputs, waiting)
                ids, mask = pad([inputs[row] for row in rows], self._tokenizer.framing.pad)
                try:
                    result = encode(PaddedBatch(first + rows, ids, mask))
                except (MemoryError, RuntimeError) as error:
                    self._shrink(error, ids)
                    continue
                waiting = waiting[len(rows) :]
                yield result

    def _shrink(self, error: Exception, ids: np.ndarray) -> None:
        if not is_out_of_memory(error):
            raise error
        if len(ids) == 1:
            raise ModelError(
                f"There is not enough memory to encode one chunk of {ids.size} tokens. "
                "Use fewer workers, smaller chunks or a smaller model."
            ) from error
        self.budget = ids.size // 2
        log.warning("Out of memory: going on with batches of %d tokens", self.budget)

    def _windows(self, passages: Sequence[Passage], limit: int) -> Iterator[Window]:
        def tokenise(first: int) -> Window:
            return first, self._tokenizer.document_inputs(passages[first : first + WINDOW], limit)

        firsts = range(0, len(passages), WINDOW)
        if self._on_cpu or len(firsts) < 2:
            yield from map(tokenise, firsts)
            return
        with ThreadPoolExecutor(1) as helper:  # The next window is tokenised while the GPU encodes this one.
            coming = helper.submit(tokenise, 0)
            for first in firsts[1:]:
                ready, coming = coming, helper.submit(tokenise, first)
                yield ready.result()
            yield coming.result()
