"""How much of an index's text a reading of the source would destroy, though the documents' ids might stay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.splade import Splade
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.comparison import Comparison, text_hashes
from lateshard.indexing.shards.rows import WITH_VECTORS, are_among
from lateshard.indexing.sources.own import term_counts, vector_counts

_GUTTED = 1 / 4
"""An edit that leaves less than this share of a text's length, or of its content, has lost the rest."""
_TEXTS_BY_HAND, _BYTES_BY_HAND = 2, 10_000
"""An author may cut this many documents short, however long they were, or replace this much of their text."""


class TextLoss(NamedTuple):
    """Of the documents that the source has, or had. `_content` says what a text's content is."""

    held_bytes: int = 0
    removed: tuple[int, int] = (0, 0)
    added: tuple[int, int] = (0, 0)
    """Both in bytes, and in content."""
    gutted: int = 0
    gutted_bytes: int = 0
    replaced_bytes: int = 0
    """The part of those whose documents were not merely cut short."""
    stripped: int = 0
    """Documents that lose the token vectors or the sparse vector that they had brought."""
    rewrites: np.ndarray = np.zeros((2, 0), np.uint64)
    """Two rows: a hash of each edited document's old text, and one of its new text."""

    @staticmethod
    def join(parts: Sequence["TextLoss"]) -> "TextLoss":
        *amounts, rewrites = zip(*parts, strict=True)
        return TextLoss._make([*(np.sum(each, axis=0).tolist() for each in amounts), np.hstack(rewrites)])

    @property
    def lost_bytes(self) -> float:
        """Added documents make up for removed ones, so that a change of id loses nothing."""
        made_up = min(
            1, *(added / max(removed, 1) for added, removed in zip(self.added, self.removed, strict=True))
        )
        lost = self.removed[0] * (1 - made_up)
        if self.gutted > _TEXTS_BY_HAND:
            return lost + self.gutted_bytes
        return lost + (self.replaced_bytes if self.replaced_bytes > _BYTES_BY_HAND else 0)

    def gutted_texts(self) -> int:
        return self.gutted if self.gutted > _TEXTS_BY_HAND else 0

    def merged_texts(self) -> int:
        """How many different texts go because their documents come to share one."""
        before, after = (len(np.unique(hashes)) for hashes in self.rewrites)
        return before - after


def measure(catalog: Catalog, documents: pa.Table, comparison: Comparison, vanished: np.ndarray) -> TextLoss:
    held, texts = comparison.held, documents["text"]
    edited = np.flatnonzero((held != ABSENT) & ~comparison.same)
    edited = edited[np.argsort(held[edited])]
    old, new = catalog.table(held[edited])["text"], texts.take(edited)
    removed, added = catalog.table(vanished)["text"], texts.filter(held == ABSENT)
    rewrites, held_bytes = np.stack([text_hashes(old), text_hashes(new)]), _sizes(old).sum()

    old, new = (each.filter(rewrites[0] != rewrites[1]) for each in (old, new))
    kept = _kept(old, new)
    gutted = np.flatnonzero(kept < _GUTTED)
    cuts = (_sizes(old) * (1 - kept))[gutted]
    is_replaced = [not _is_within(new[at], old[at]) for at in gutted]
    return TextLoss(
        held_bytes=int(held_bytes + _sizes(texts)[comparison.same].sum() + _sizes(removed).sum()),
        removed=_amount(removed),
        added=_amount(added),
        gutted=len(gutted),
        gutted_bytes=int(cuts.sum()),
        replaced_bytes=int(cuts[is_replaced].sum()),
        stripped=_stripped(catalog, held[edited], documents, edited),
        rewrites=rewrites,
    )


def _stripped(catalog: Catalog, held: np.ndarray, documents: pa.Table, rows: np.ndarray) -> int:
    had_own = are_among(catalog.column("origin", held), WITH_VECTORS)
    held, rows = held[had_own], rows[had_own]
    lost = (catalog.column("vector_counts", held) > 0) & (vector_counts(documents)[rows] == 0)
    no_terms = term_counts(documents)[rows] == 0
    for number, places, own in catalog.by_shard(np.where(no_terms, held, ABSENT)):
        shard = catalog.shards[number]
        if isinstance(postings := shard.encoded(Splade(), shard.chunks_of(own)), Ragged):
            lost[places] |= postings.lengths > 0
    return int(lost.sum())


def _kept(old: pa.ChunkedArray, new: pa.ChunkedArray) -> np.ndarray:
    """The share of each text that is left."""
    length, content = ((of(new) + 1) / (of(old) + 1) for of in (_sizes, _content))
    kept, density = np.minimum(length, content), content / length
    # A long error page's address may have as much content as a short text had. A new footer leaves the text there.
    padded = [at for at in np.flatnonzero(density < _GUTTED) if not _is_within(old[at], new[at])]
    kept[padded] = density[padded]
    return kept


def _is_within(part: pa.Scalar, whole: pa.Scalar) -> bool:
    text = part.as_py().strip()
    return bool(text) and text in whole.as_py()


def _amount(texts: pa.ChunkedArray) -> tuple[int, int]:
    return int(_sizes(texts).sum()), int(_content(texts).sum())


def _sizes(texts: pa.ChunkedArray) -> np.ndarray:
    return pc.binary_length(texts).to_numpy()


def _content(texts: pa.ChunkedArray) -> np.ndarray:
    """The bytes that each text adds to those before it, once compressed.

    So error pages have next to none, however long they are, and even if each names its own address.
    """
    sink, ends = pa.BufferOutputStream(), [0]
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        for text in texts:
            stream.write(text.as_buffer())
            stream.flush()
            ends.append(sink.tell())
    return np.diff(ends)
