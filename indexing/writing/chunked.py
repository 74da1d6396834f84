"""From documents to a shard's rows: chunk them, keep the rows of chunks that have not changed, and encode the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.chunking.chunker import Chunk, Passage
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.formats.outline import unpack_outline
from lateshard.indexing.formats.syntaxes import outline_of_text
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.encoding import Chunks, Encoding
from lateshard.indexing.modes.mode import ChunkRows, Mode
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import WITH_VECTORS, Rows, are_among
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.document import decode_text, encode_text
from lateshard.indexing.sources.jsontext import canonical_json
from lateshard.indexing.sources.own import Own, without_own

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.compressor import Compressor

FRESH = -1
SLICE_TOKENS = 1 << 20
"""Encoding takes several times the memory of its result, so many documents go a slice at a time."""


@dataclass(frozen=True)
class Chunked:
    """Documents that will share a codebook."""

    documents: pa.Table
    spans: Ragged
    passages: list[Passage]
    """This and the next two have an entry for each chunk."""
    own: list[Own | None]
    old_chunks: np.ndarray
    """An equal chunk in the version being changed, or FRESH."""
    codebook: str | None
    """The codebook of those old chunks, if there are any."""

    @property
    def fresh(self) -> np.ndarray:
        return np.flatnonzero(self.old_chunks == FRESH)


def chunk(models: Models, documents: pa.Table, own: Sequence[Own | None], base: Catalog) -> list[Chunked]:
    """A document that keeps some of its chunks stays with their codebook. One that brings vectors is one chunk."""
    titles, texts = ([*map(decode_text, documents[name].to_pylist())] for name in ("title", "text"))
    plain = [row for row, each in enumerate(own) if each is None]
    ids, stored = documents["id"].to_pylist(), documents["outline"].to_pylist()
    outlines = [
        unpack_outline(stored[row]) if stored[row] else outline_of_text(ids[row], texts[row]) for row in plain
    ]
    cuts = iter(models.chunk_many([titles[row] for row in plain], [texts[row] for row in plain], outlines))
    spans = [[Chunk(0, len(text))] if each else next(cuts) for each, text in zip(own, texts, strict=True)]
    passages = [
        [chunk.passage(title, text) for chunk in each]
        for title, text, each in zip(titles, texts, spans, strict=True)
    ]
    old_chunks = [[FRESH] * len(each) for each in spans]
    codebooks: list[str | None] = [None] * len(documents)
    for row, codebook, known in _old_passages(base, documents):
        if own[row] is None:
            old_chunks[row] = [known.get(passage, FRESH) for passage in passages[row]]
            codebooks[row] = codebook if max(old_chunks[row]) != FRESH else None

    def sharing(codebook: str | None) -> Chunked:
        rows = [row for row, each in enumerate(codebooks) if each == codebook]
        return Chunked(
            without_own(documents if len(rows) == len(documents) else documents.take(rows)),
            stored_spans([spans[row] for row in rows]),
            [passage for row in rows for passage in passages[row]],
            [own[row] for row in rows for _ in spans[row]],
            np.array([number for row in rows for number in old_chunks[row]]),
            codebook,
        )

    return [sharing(codebook) for codebook in dict.fromkeys(codebooks)]


def stored_spans(documents: Sequence[Sequence[Chunk]]) -> Ragged:
    """As `Rows` has them."""
    starts, ends, captions, locations = zip(*(chunk for chunks in documents for chunk in chunks), strict=True)
    columns = {
        "starts": np.array(starts, np.uint32),
        "ends": np.array(ends, np.uint32),
        "caption": np.array([*map(encode_text, captions)], object),
        "location": np.array([canonical_json(each) if each else b"" for each in locations], object),
    }
    return Ragged(offsets_of([len(chunks) for chunks in documents]), columns)


def _old_passages(base: Catalog, documents: pa.Table) -> Iterator[tuple[int, str | None, dict[Passage, int]]]:
    held = base.locate(documents["id"], documents["key"].to_numpy())
    # A user's vectors do not follow from the text, so they go with the document that brought them.
    held[are_among(base.column("origin", held), WITH_VECTORS)] = ABSENT
    for number, positions, rows in base.by_shard(held):
        shard, first = base.shards[number], int(base.chunk_base[number])
        offsets = shard.part("keys")["chunk_offsets"]
        codebook = base.manifest.shards[number].codebook if base.manifest.settings.model else None
        for position, row in zip(positions.tolist(), rows.tolist(), strict=True):
            known = {passage: at for at, passage in enumerate(shard.passages(row), first + int(offsets[row]))}
            yield position, codebook, known


def encode(
    chunked: Chunked,
    base: Catalog,
    encoding: Encoding,
    compressor: "Callable[[], Compressor]",
    sampled: Ragged | None,
) -> Iterator[Rows]:
    """`sampled` has the vectors of the first fresh chunks, if they were encoded for training."""
    first = done = 0
    for documents in staging.cut(chunked.documents, SLICE_TOKENS):
        rows = np.arange(first, first + len(documents))
        spans, span = chunked.spans.take(rows), slice(*chunked.spans.offsets[[first, rows[-1] + 1]])
        old, are_first = chunked.old_chunks[span], np.zeros(spans.offsets[-1], bool)
        are_first[spans.offsets[:-1]] = True
        first, start, done = first + len(rows), done, done + int(np.count_nonzero(old == FRESH))
        share = sampled.take(np.arange(start, min(done, len(sampled)))) if sampled else None
        chunks = Chunks(chunked.passages[span], are_first.tolist(), chunked.own[span], compressor, share)
        encoded = {name: _rows_of(mode, chunks, old, base, encoding) for name, mode in MODES.items()}
        yield Rows(documents, spans, {name: each for name, each in encoded.items() if each})


def _rows_of(
    mode: Mode, chunks: Chunks, old: np.ndarray, base: Catalog, encoding: Encoding
) -> ChunkRows | None:
    """Only a model's work is worth fetching from the old shards."""
    fresh = np.flatnonzero(old == FRESH)
    if not mode.model(encoding.models.settings) or len(fresh) == len(old):
        return mode.encode(chunks, encoding)
    parts: list[Any] = [mode.encode(chunks.take(fresh.tolist()), encoding)] if len(fresh) else []
    places = [fresh]
    for number, positions, rows in base.by_shard(old, base.chunk_base):
        parts.append(base.shards[number].encoded(mode, rows))
        places.append(positions)
    return parts[0].concat(parts).take(np.argsort(np.concatenate(places)))
