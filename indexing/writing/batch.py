"""From documents to rows: chunk, keep the codes of chunks that have not changed, and encode the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from lateshard.indexing.chunking.chunker import Passage, title_start
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.pooling import pool
from lateshard.indexing.modes.sparse.analysis import analyzer_for
from lateshard.indexing.modes.sparse.weights import choose_step, quantise
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import Origin, Rows
from lateshard.indexing.sources.document import decode_text

if TYPE_CHECKING:
    from lateshard.indexing.models.maxsim import TokenBatch
    from lateshard.indexing.modes.maxsim.compressor import Compressor

FRESH = -1
PerChunk = TypeVar("PerChunk", Ragged, Codes)


@dataclass
class Batch:
    """Chunked documents that will share a codebook."""

    documents: pa.Table
    spans: Ragged
    passages: list[Passage]
    old_chunks: np.ndarray
    """For each chunk, an equal one in the version being changed, or FRESH."""
    codebook: str | None
    """The codebook of those old chunks, if there are any."""

    @property
    def fresh(self) -> list[Passage]:
        return [self.passages[chunk] for chunk in np.flatnonzero(self.old_chunks == FRESH)]


def spans_of(spans: Sequence[Sequence[tuple[int, int]]]) -> Ragged:
    flat = np.array([span for own in spans for span in own], np.uint32).reshape(-1, 2)
    return Ragged(offsets_of([len(own) for own in spans]), {"starts": flat[:, 0], "ends": flat[:, 1]})


def chunk(models: Models, documents: pa.Table, base: Catalog | None) -> list[Batch]:
    """A document that keeps some of its chunks stays with their codebook, so there may be several batches."""
    titles, texts = ([*map(decode_text, documents[name].to_pylist())] for name in ("title", "text"))
    spans = models.chunk_many(titles, texts)
    passages = [
        [Passage(title, text[start:end]) for start, end in own]
        for title, text, own in zip(titles, texts, spans, strict=True)
    ]
    old_chunks = [[FRESH] * len(own) for own in spans]
    codebooks: list[str | None] = [None] * len(documents)
    for position, codebook, known in _old_passages(base, documents) if base else []:
        old_chunks[position] = [known.get(passage, FRESH) for passage in passages[position]]
        codebooks[position] = codebook if max(old_chunks[position]) != FRESH else None

    batches = []
    for codebook in dict.fromkeys(codebooks):
        rows = [row for row, own in enumerate(codebooks) if own == codebook]
        flat = [passage for row in rows for passage in passages[row]]
        old = np.array([number for row in rows for number in old_chunks[row]])
        batches.append(
            Batch(documents.take(rows), spans_of([spans[row] for row in rows]), flat, old, codebook)
        )
    return batches


def _old_passages(base: Catalog, documents: pa.Table) -> Iterator[tuple[int, str | None, dict[Passage, int]]]:
    held = base.locate(documents["id"], documents["key"].to_numpy())
    # A user's vectors do not follow from the text, so they go with the document that brought them.
    held[base.column("origin", held) == Origin.OWN_VECTORS] = ABSENT
    for number, positions, rows in base.by_shard(held):
        shard, first = base.shards[number], int(base.chunk_base[number])
        offsets = shard.part("keys")["chunk_offsets"]
        codebook = base.manifest.shards[number].codebook if base.manifest.settings.model else None
        for position, row in zip(positions.tolist(), rows.tolist(), strict=True):
            title, texts = shard.passages(row)
            known = {Passage(title, text): at for at, text in enumerate(texts, first + int(offsets[row]))}
            yield position, codebook, known


@dataclass
class Encoder:
    """Encodes batches, and counts what it has done."""

    models: Models
    advance: Callable[[int], None] = field(default=lambda passages: None)
    """Told how many passages one of the models has just finished."""
    tokens: int = 0
    unknown: int = 0

    def vectors(self, passages: Sequence[Passage]) -> Ragged:
        """Uncompressed: half-precision `vectors`, and `token_ids`."""
        return self._encode(passages, self._uncompressed)

    def rows(
        self, batch: Batch, base: Catalog | None, compressor: "Compressor | None", sample: Ragged | None
    ) -> Rows:
        """`sample` has the vectors of the batch's first fresh chunks, if they were encoded for training."""
        settings, fresh = self.models.settings, batch.fresh
        codes = splade = None
        if settings.model:
            new = list(self._codes(fresh, compressor, sample)) if compressor and fresh else []
            codes = _with_old(new, batch, base, lambda shard, chunks: shard.codes(chunks))
        if self.models.splade:
            parts = [self.models.splade.encode_documents(fresh, self.advance, self._count)] if fresh else []
            parts = [quantise(part, settings.sparse_step or choose_step(None)) for part in parts]
            splade = _with_old(parts, batch, base, lambda shard, chunks: shard.postings("splade", chunks))
        bm25 = _count_terms(batch, settings.language)
        return Rows(batch.documents, batch.spans, bm25, codes, splade)

    def _codes(
        self, passages: Sequence[Passage], compressor: "Compressor", sample: Ragged | None
    ) -> Iterator[Codes]:
        if sample:
            yield compressor.compress_rows(sample)

        def compress(batch: "TokenBatch") -> Codes:
            if self.models.settings.pool > 1:  # Pooling runs on the CPU.
                return compressor.compress_rows(self._uncompressed(batch))
            return compressor.compress(batch.vectors, batch.token_ids, offsets_of(batch.lengths))

        if rest := passages[len(sample or ()) :]:
            yield self._encode(rest, compress)

    def _uncompressed(self, batch: "TokenBatch") -> Ragged:
        columns = {"vectors": batch.vectors.half().cpu().numpy(), "token_ids": batch.token_ids.cpu().numpy()}
        return pool(Ragged(offsets_of(batch.lengths), columns), self.models.settings.pool)

    def _encode(self, passages: Sequence[Passage], finish: Callable[["TokenBatch"], PerChunk]) -> PerChunk:
        rows, parts = [], []
        for batch in self.models.maxsim.encode_documents(passages) if self.models.maxsim else []:
            rows.append(batch.rows)
            parts.append(finish(batch))
            self._count(batch.tokens, batch.unknown)
            self.advance(len(batch.rows))
        return parts[0].concat(parts).take(np.argsort(np.concatenate(rows)))

    def _count(self, tokens: int, unknown: int) -> None:
        self.tokens += tokens
        self.unknown += unknown


def _count_terms(batch: Batch, language: str) -> Ragged:
    """A document's first chunk has all of the title. The others have only the start of a long one."""
    firsts = set(batch.spans.offsets.tolist())
    texts, abridged = [], []
    for number, (title, text) in enumerate(batch.passages):
        shown = title if number in firsts else title_start(title)
        texts.append(Passage(shown, text).joined)
        if len(shown) < len(title):
            abridged.append(number)
    return analyzer_for(language).count(texts, abridged)


def _with_old(
    parts: list[PerChunk], batch: Batch, base: Catalog | None, read: Callable[..., Any]
) -> PerChunk:
    """A row for each of a batch's chunks, from `parts` for the fresh ones and from old shards for the rest."""
    places = [np.flatnonzero(batch.old_chunks == FRESH)]
    if base is not None:
        for number, positions, chunks in base.by_shard(batch.old_chunks, base.chunk_base):
            parts.append(read(base.shards[number], chunks))
            places.append(positions)
    joined = parts[0].concat(parts)
    return joined if len(places) == 1 else joined.take(np.argsort(np.concatenate(places)))


def unknown_warning(settings: IndexSettings, tokens: int, unknown: int) -> tuple[str, ...]:
    """The counts are summed over the index's models. Either may have met all the unknown tokens."""
    names = [pin.name for pin in (settings.model, settings.splade) if pin]
    if not names or unknown * len(names) <= 0.05 * tokens:
        return ()
    remedies = []
    if settings.model:
        remedies.append(
            "For Japanese, build with --model answerdotai/JaColBERTv2.5; for many languages, with --model "
            "tokens:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
        )
    if settings.splade:
        remedies.append("For SPLADE, name a model of the text's language with --splade-model.")
    return (
        f"{unknown / tokens:.0%} of the tokens are unknown to {' or '.join(names)}, so it cannot tell those words "
        f"apart. {' '.join(remedies)} --mode bm25 is not affected.",
    )
