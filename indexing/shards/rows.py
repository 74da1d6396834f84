"""A shard's contents in memory: what every writer makes, and what compaction moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.sources import document

SCHEMA = document.SCHEMA.append(pa.field("origin", pa.uint8())).append(pa.field("stamp", pa.uint64()))
"""A stamp stands for one writing of one document. Compaction and retraining keep it, and so can be told from
a new write. Zero means that the row is not written yet."""


class Origin(IntEnum):
    SOURCE = 0
    UPSERT = 1
    OWN_VECTORS = 2
    """Upserted with the user's vectors, so it cannot be encoded again."""
    OVER_SOURCE = 3
    """Upserted in place of a source's document, so a sync says when the source drops it."""


def with_origin(documents: pa.Table, origin: Origin | np.ndarray) -> pa.Table:
    """From a table of new documents to one in `SCHEMA`."""
    added = np.full(len(documents), origin, np.uint8), np.zeros(len(documents), np.uint64)
    return pa.Table.from_arrays([*documents.columns, *added], schema=SCHEMA)


def stamps(documents: pa.Table, write_id: str) -> np.ndarray:
    kept, keys = documents["stamp"].to_numpy(), documents["key"].to_numpy()
    return np.where(kept != 0, kept, keys ^ np.uint64(xxh3_64_intdigest(write_id.encode())))


@dataclass(frozen=True)
class Rows:
    documents: pa.Table
    spans: Ragged
    """For each document, its chunks' `starts` and `ends`, in code points. The rest have a row for each chunk."""
    bm25: Ragged
    codes: Codes | None
    splade: Ragged | None

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        chunks = [len(part.bm25) for part in parts]
        codes, splade = (
            [part.codes for part in parts if part.codes],
            [part.splade for part in parts if part.splade],
        )
        has_codes, has_splade = (
            np.repeat([bool(getattr(part, name)) for part in parts], chunks) for name in ("codes", "splade")
        )
        return Rows(
            pa.concat_tables([part.documents for part in parts]),
            Ragged.concat([part.spans for part in parts]),
            Ragged.concat([part.bm25 for part in parts]),
            Codes.concat(codes).among(has_codes) if codes else None,
            Ragged.concat(splade).among(has_splade) if splade else None,
        )
