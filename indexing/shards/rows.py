"""A shard's contents in memory: what every writer makes, and what compaction moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.mode import ChunkRows
from lateshard.indexing.sources import document

SCHEMA = document.SCHEMA.append(pa.field("origin", pa.uint8())).append(pa.field("stamp", pa.uint64()))
"""A stamp stands for one writing of one document. Compaction and retraining keep it, and so can be told from
a new write. Zero means that the row is not written yet."""

CHUNK_STRINGS = ("caption", "location")
"""A shard in which every one of a kind is empty stores none of it, and likewise the documents' outlines."""


class Origin(IntEnum):
    SOURCE = 0
    UPSERT = 1
    OWN_VECTORS = 2
    """Upserted with the user's vectors, so it cannot be encoded again."""
    OVER_SOURCE = 3
    """Upserted in place of a source's document, so a sync says when the source drops it."""
    SOURCE_VECTORS = 4
    """From a source, with the user's vectors."""


FROM_SOURCE = (Origin.SOURCE, Origin.SOURCE_VECTORS)
"""A sync removes these once the source lacks them."""
WITH_VECTORS = (Origin.OWN_VECTORS, Origin.SOURCE_VECTORS)


def are_among(origins: np.ndarray, group: Sequence[Origin]) -> np.ndarray:
    """As `np.isin`, whose set-up alone would show in the time of a small upsert."""
    return (sum(1 << origin for origin in group) >> origins.astype(np.int64)) & 1 == 1


def with_origin(documents: pa.Table, origin: Origin | np.ndarray) -> pa.Table:
    """Gives new documents the columns that `SCHEMA` adds."""
    origins, no_stamps = np.full(len(documents), origin, np.uint8), np.zeros(len(documents), np.uint64)
    return documents.append_column("origin", pa.array(origins)).append_column("stamp", pa.array(no_stamps))


def stamps(documents: pa.Table, write_id: str) -> np.ndarray:
    kept, keys = documents["stamp"].to_numpy(), documents["key"].to_numpy()
    return np.where(kept != 0, kept, keys ^ np.uint64(xxh3_64_intdigest(write_id.encode())))


@dataclass(frozen=True)
class Rows:
    documents: pa.Table
    spans: Ragged
    """For each document, its chunks' `starts` and `ends`, in code points, and the bytes of their `CHUNK_STRINGS`."""
    encoded: dict[str, ChunkRows]
    """By mode. One that has nothing for these chunks is left out."""

    @property
    def chunks(self) -> int:
        return int(self.spans.offsets[-1])

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        encoded = {}
        for name in dict.fromkeys(name for part in parts for name in part.encoded):
            own = [part.encoded[name] for part in parts if name in part.encoded]
            present = np.repeat([name in part.encoded for part in parts], [part.chunks for part in parts])
            encoded[name] = own[0].concat(own).among(present)
        documents = pa.concat_tables([part.documents for part in parts])
        return Rows(documents, Ragged.concat([part.spans for part in parts]), encoded)
