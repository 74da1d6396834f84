"""Learned weights over the vocabulary for a chunk or a query."""

from collections.abc import Callable, Sequence

import numpy as np

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.models.backends import Backends
from lateshard.indexing.models.batching import PaddedBatch, PassageBatcher, pad, query_batches
from lateshard.indexing.models.config import SpladeConfig
from lateshard.indexing.models.finite import require_finite
from lateshard.indexing.models.once import once

SparseVector = tuple[np.ndarray, np.ndarray]
"""Terms, uint32 and ascending, and their positive float32 weights."""


class SpladeEncoder:
    def __init__(self, backends: Backends, chunk_tokens: int) -> None:
        self.checkpoint = backends.checkpoint
        self._backends = backends
        self._config = SpladeConfig(**self.checkpoint.pin.config)
        self._chunk_tokens = chunk_tokens

    def encode_documents(
        self,
        passages: Sequence[Passage],
        advance: Callable[[int], None] = lambda passages: None,
        count: Callable[[int, int], None] = lambda tokens, unknown: None,
    ) -> Ragged:
        """A row of `terms` and `weights` for each passage.

        After each batch, `advance` is told how many passages it held, and `count` how many tokens and unknown ones.
        """
        rows, parts = [np.zeros(0, np.int64)], [_ragged(np.zeros(0), np.zeros(0), np.zeros(0))]
        for batch, part in self._batcher.run(passages, self._chunk_tokens, self._encode_batch):
            rows.append(batch.rows)
            parts.append(part)
            advance(len(part))
            count(int(batch.mask.sum()), batch.occurrences(self._config.document.unknown))
        return Ragged.concat(parts).take(np.argsort(np.concatenate(rows)))

    def encode_query(self, text: str) -> SparseVector:
        return self.encode_queries([text])[0]

    def encode_queries(self, texts: Sequence[str]) -> list[SparseVector]:
        inputs = self.checkpoint.query_tokenizer.query_inputs([text.strip() for text in texts])
        if "query" not in self._config.pooling:
            weights = self.checkpoint.query_weights
            return [self._strongest(terms, weights[terms]) for terms in map(np.unique, inputs)]
        vectors = {}
        for rows in query_batches(inputs):
            output = self._backends.queries(*pad([inputs[row] for row in rows], self._config.query.pad))
            for row, weights in zip(rows, output, strict=True):
                vectors[row] = self._strongest(np.arange(len(weights)), weights)
        return [vectors[row] for row in range(len(inputs))]

    def term_names(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return self.checkpoint.query_tokenizer.names(ids)

    def literal_terms(self, text: str) -> set[int]:
        """The terms that a text spells out. Any other term of its vector is an expansion."""
        return set(self.checkpoint.query_tokenizer.tokens(text.strip()))

    @once
    def _batcher(self) -> PassageBatcher:
        return PassageBatcher(self.checkpoint.document_tokenizer, self._backends.device)

    def _strongest(self, terms: np.ndarray, weights: np.ndarray) -> SparseVector:
        require_finite(weights, self.checkpoint.pin.name)
        kept = np.flatnonzero(weights > 0)
        if self._config.max_terms is not None:
            kept = np.sort(kept[np.argsort(-weights[kept], kind="stable")[: self._config.max_terms]])
        return terms[kept].astype(np.uint32), weights[kept]

    def _encode_batch(self, batch: PaddedBatch) -> tuple[PaddedBatch, Ragged]:
        weights = self._backends.documents(batch.ids, batch.mask)
        require_finite(weights, self.checkpoint.pin.name)
        if self._config.max_terms is not None:
            top = weights.topk(min(self._config.max_terms, weights.shape[1]))
            weights = weights.new_zeros(weights.shape).scatter_(1, top.indices, top.values)
        # Only the non-zero weights leave the device.
        rows, terms = weights.nonzero(as_tuple=True)
        parts = rows.bincount(minlength=len(weights)), terms.int(), weights[rows, terms]
        return batch, _ragged(*(part.cpu().numpy() for part in parts))


def _ragged(lengths: np.ndarray, terms: np.ndarray, weights: np.ndarray) -> Ragged:
    columns = {"terms": terms.astype(np.uint32), "weights": weights.astype(np.float32)}
    return Ragged(offsets_of(lengths.astype(np.int64)), columns)
