"""One vector for each token of a chunk or a query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.models.backends import Backends, DocumentBackend
from lateshard.indexing.models.batching import PaddedBatch, PassageBatcher, pad, query_batches
from lateshard.indexing.models.config import MaxSimConfig, Role
from lateshard.indexing.models.finite import require_finite
from lateshard.indexing.models.once import once
from lateshard.indexing.models.tokenizer import TokenSpan

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TokenBatch:
    """The vectors of some passages, with no padding and no skiplist tokens."""

    rows: np.ndarray
    """Which passages these are."""
    lengths: np.ndarray
    vectors: "torch.Tensor"
    """float32 [sum(lengths), dim], on the model's device."""
    token_ids: "torch.Tensor"
    tokens: int
    """How many tokens the model read."""
    unknown: int
    """How many of those were the unknown token."""


class MaxSimEncoder:
    def __init__(self, backends: Backends, chunk_tokens: int) -> None:
        self.checkpoint = backends.checkpoint
        self._backends = backends
        self._config = MaxSimConfig(**self.checkpoint.pin.config)
        self._chunk_tokens = chunk_tokens
        self.dim = self._config.dim

    @once
    def backend(self) -> DocumentBackend:
        """The forward pass for documents: ids and mask give [batch, tokens, dim]. It can be replaced."""
        return self._backends.documents

    def encode_documents(self, passages: Sequence[Passage]) -> Iterator[TokenBatch]:
        """Each passage is in exactly one batch. They come in no particular order."""
        return self._batcher.run(passages, self._chunk_tokens, self._encode_batch)

    def token_spans(self, passage: Passage) -> list[TokenSpan]:
        """One for each of the passage's vectors."""
        tokenizer = self.checkpoint.document_tokenizer
        kept = self._kept(tokenizer.document_inputs([passage], self._chunk_tokens)[0], "document")
        spans = tokenizer.spans(passage, self._chunk_tokens)
        return [span for span, keep in zip(spans, kept, strict=True) if keep]

    def encode_query(self, text: str) -> np.ndarray:
        """float32 [tokens, dim]."""
        return self.encode_queries([text])[0]

    def encode_queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        inputs = self._query_inputs(texts)
        vectors = {}
        for rows in query_batches([ids for ids, _ in inputs]):
            ids, present = pad([inputs[row][0] for row in rows], self._config.query.pad)
            mask = np.arange(ids.shape[1]) < np.array([[inputs[row][1]] for row in rows])
            output = self._backends.queries(ids, mask.astype(np.int64))
            require_finite(output, self.checkpoint.pin.name)
            kept = present.astype(bool) & self._kept(ids, "query")
            vectors.update({row: output[place, kept[place]] for place, row in enumerate(rows)})
        return [vectors[row] for row in range(len(inputs))]

    def query_token_ids(self, text: str) -> np.ndarray:
        """One for each of the query's vectors."""
        [(ids, _)] = self._query_inputs([text])
        return ids[self._kept(ids, "query")].astype(np.int64)

    def query_tokens(self, text: str) -> list[str]:
        return self.checkpoint.query_tokenizer.names(self.query_token_ids(text))

    @once
    def _batcher(self) -> PassageBatcher:
        return PassageBatcher(self.checkpoint.document_tokenizer, self._backends.device)

    def _kept(self, ids: np.ndarray, role: Role) -> np.ndarray:
        return np.isin(ids, self._config.skiplists[role], invert=True)

    def _query_inputs(self, texts: Sequence[str]) -> list[tuple[np.ndarray, int]]:
        """Each query's ids, and how many of them are attended to."""
        inputs = self.checkpoint.query_tokenizer.query_inputs([text.strip() for text in texts])
        expansion = self._config.expansion
        if expansion is None:
            return [(ids, len(ids)) for ids in inputs]
        expanded = [pad([ids], expansion.token, expansion.length)[0][0] for ids in inputs]
        attended = map(len, expanded if expansion.attend else inputs)
        return list(zip(expanded, attended, strict=True))

    def _encode_batch(self, batch: PaddedBatch) -> TokenBatch:
        from lateshard.indexing.models.torch_backend import to_device

        present = batch.mask.astype(bool)
        kept = present & self._kept(batch.ids, "document")
        device = self._backends.device
        output = self.backend(batch.ids, batch.mask)
        # Positions that are found on the CPU spare a GPU the wait that a boolean index would cost.
        vectors = output.flatten(0, 1).index_select(0, to_device(np.flatnonzero(kept), device))
        require_finite(vectors, self.checkpoint.pin.name)
        return TokenBatch(
            rows=batch.rows,
            lengths=kept.sum(axis=1),
            vectors=vectors,
            token_ids=to_device(batch.ids[kept], device),
            tokens=int(present.sum()),
            unknown=batch.occurrences(self._config.document.unknown),
        )
