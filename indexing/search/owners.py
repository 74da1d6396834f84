"""From chunks to their documents and back. It reads each shard's own arrays, so a new version copies none."""

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer, view
from lateshard.indexing.core.ragged import spread
from lateshard.indexing.shards.catalog import Catalog


class Owners:
    """`owners[chunks]` gives each chunk's document."""

    def __init__(self, catalog: Catalog) -> None:
        self._offsets = [keys["chunk_offsets"] for keys in catalog.parts("keys") if keys]
        addresses = address_table([self._offsets], len(self._offsets))[0]
        self._shards = addresses, catalog.document_base, catalog.chunk_base
        self._chunks = int(catalog.chunk_base[-1])
        self._is_one_each = self._chunks == catalog.document_base[-1]

    def __len__(self) -> int:
        return self._chunks

    def __getitem__(self, chunks: np.ndarray) -> np.ndarray:
        chunks = np.asarray(chunks, np.int64)
        return chunks if self._is_one_each else _owners(*self._shards, chunks)

    def chunks_of(self, documents: np.ndarray) -> np.ndarray:
        return spread(*_runs(*self._shards, np.asarray(documents, np.int64)))

    def first_chunks(self, documents: np.ndarray) -> np.ndarray:
        return _runs(*self._shards, np.asarray(documents, np.int64))[0]

    def chunk_mask(self, documents: np.ndarray) -> np.ndarray:
        """From a bool for each document to one for each chunk. Only the rarer of the two values is looked up."""
        if self._is_one_each:
            return documents
        usual = 2 * np.count_nonzero(documents) > len(documents)
        mask = np.full(self._chunks, usual)
        _flip(mask, *_runs(*self._shards, np.flatnonzero(~documents if usual else documents)))
        return mask


@kernel
def _owners(
    addresses: np.ndarray, document_base: np.ndarray, chunk_base: np.ndarray, chunks: np.ndarray
) -> np.ndarray:
    documents = np.empty_like(chunks)
    for at, chunk in enumerate(chunks):
        if not 0 <= chunk < chunk_base[-1]:
            raise IndexError("The snapshot has no such chunk")
        shard = np.searchsorted(chunk_base, chunk, "right") - 1
        offsets = view(addresses[shard], document_base[shard + 1] - document_base[shard], np.int64)
        documents[at] = (
            document_base[shard] + np.searchsorted(offsets, chunk - chunk_base[shard], "right") - 1
        )
    return documents


@kernel
def _runs(
    addresses: np.ndarray, document_base: np.ndarray, chunk_base: np.ndarray, documents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each document's first chunk, and how many it has."""
    firsts, counts, shard = np.empty_like(documents), np.empty_like(documents), 0
    for at, document in enumerate(documents):
        if not document_base[shard] <= document < document_base[min(shard + 1, len(addresses))]:
            if not 0 <= document < document_base[-1]:
                raise IndexError("The snapshot has no such document")
            shard = np.searchsorted(document_base, document, "right") - 1
        ends = pointer(addresses[shard] + 8 * (document - document_base[shard]), np.int64)
        firsts[at], counts[at] = chunk_base[shard] + ends[0], ends[1] - ends[0]
    return firsts, counts


@kernel
def _flip(mask: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> None:
    for at, first in enumerate(firsts):
        for chunk in range(first, first + counts[at]):
            mask[chunk] = not mask[chunk]
