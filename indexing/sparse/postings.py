"""One shard's sparse vectors as arrays, for SPLADE and BM25 alike.

A shard is cut into windows of up to 65,536 chunks, and each window's arrays are named `NUMBER.array`.
A window holds its vectors twice. By chunk, exactly, for scoring:

    offsets   int64    where each chunk's row starts
    slots     uint*    each entry's place in `terms`, rising within a row
    weights   uint*    steps (SPLADE) or term frequencies (BM25)
    lengths   uint32   each chunk's length (BM25 only)

And by term, as coarse upper bounds, for finding the few chunks that are worth scoring:

    terms     uint64   rising
    buckets   uint32   where the terms with each value of `term >> shift` start
    lists     int32    three for each term: its start in `chunks` and `bounds` (or ~its column), how many
                       chunks have it, and the bits of its greatest weight as a float32
    chunks    uint16   the chunks that have each rare term
    bounds    uint8    the weight there, in 255ths of the term's greatest, rounded up
    columns   uint16   for each common term, the same in 15ths for every chunk. A tile of 128 chunks takes
                       32 numbers: bits 4n to 4n + 3 of number i belong to its chunk 32n + i
    header    int64    shift, the sum of `lengths`, and the number of chunks that have terms
"""

import numpy as np

from lateshard.indexing.ragged import Arrays, Ragged, offsets_of, spread
from lateshard.indexing.sparse.weights import choose_step, narrow, quantise, saturate

__all__ = ["choose_step", "invert", "quantise", "rows_of"]

WINDOW = 1 << 16
TILE = 128
GROUP = 32
COMMON = 32  # A term in one of every so many chunks is quicker to add as a column than as a list.


def column_tiles(size: int) -> int:
    """The tiles in each column of a window. An odd number keeps columns out of each other's cache sets."""
    return (size + TILE - 1) // TILE | 1


def invert(rows: Ragged) -> Arrays:
    """A shard's arrays, from rows made by `quantise` or `Analyzer.count`."""
    arrays = {}
    for number, first in enumerate(range(0, max(len(rows), 1), WINDOW)):
        offsets = rows.offsets[first : first + WINDOW + 1]
        columns = {name: values[offsets[0] : offsets[-1]] for name, values in rows.columns.items()}
        window = _invert_window(Ragged(offsets - offsets[0], columns))
        arrays.update({f"{number}.{name}": values for name, values in window.items()})
    return arrays


def windows_of(arrays: Arrays) -> list[Arrays]:
    windows: dict[int, Arrays] = {}
    for key, values in arrays.items():
        number, name = key.split(".")
        windows.setdefault(int(number), {})[name] = values
    return [windows[number] for number in range(len(windows))]


def rows_of(arrays: Arrays, chunks: np.ndarray) -> Ragged:
    """The rows that `invert` was given for these chunks, in the order asked for."""
    chunks = np.asarray(chunks, np.int64)
    parts, asked_at, first = [], [], 0
    for window in windows_of(arrays):
        stored = Ragged(window["offsets"], {"slots": window["slots"], "weights": window["weights"]})
        asked_at.append(np.flatnonzero((chunks >= first) & (chunks < first + len(stored))))
        local = chunks[asked_at[-1]] - first
        taken = stored.take(local)
        columns = {"terms": window["terms"][taken["slots"]], "weights": taken["weights"]}
        if "lengths" in window:
            columns["lengths"] = np.repeat(window["lengths"][local], taken.lengths)
        parts.append(Ragged(taken.offsets, columns))
        first += len(stored)
    return parts[0] if len(parts) == 1 else Ragged.concat(parts).take(np.argsort(np.concatenate(asked_at)))


def _invert_window(rows: Ragged) -> Arrays:
    terms, slots, counts = np.unique(rows["terms"].astype(np.uint64), return_inverse=True, return_counts=True)
    window = {"offsets": rows.offsets, "slots": narrow(slots), "weights": narrow(rows["weights"])}
    chunk_of = np.repeat(np.arange(len(rows), dtype=np.uint16), rows.lengths)

    impacts = rows["weights"].astype(np.float64)
    total_length, filled = 0, int(np.count_nonzero(rows.lengths))
    if "lengths" in rows.columns:
        window["lengths"] = np.zeros(len(rows), np.uint32)
        window["lengths"][chunk_of] = rows["lengths"]
        total_length = int(window["lengths"].sum())
        impacts = saturate(impacts, rows["lengths"], total_length / max(filled, 1))

    # About one bucket for each term: hashes spread evenly, and a model's ids are nearly their own index.
    largest = int(terms.max(initial=0))
    shift = min(max(largest.bit_length() - len(terms).bit_length(), 0), 63)
    buckets = offsets_of(np.bincount((terms >> np.uint64(shift)).astype(np.int64))).astype(np.uint32)

    by_term = np.argsort(window["slots"], kind="stable")
    bounds = _bound(chunk_of[by_term], impacts[by_term], counts, len(rows))
    header = np.array([shift, total_length, filled], np.int64)
    return {**window, **bounds, "terms": terms, "buckets": buckets, "header": header}


def _bound(chunks: np.ndarray, impacts: np.ndarray, counts: np.ndarray, size: int) -> Arrays:
    """Lists and columns, from postings in term order and the number that each term has."""
    starts = offsets_of(counts)[:-1]
    peaks = np.maximum.reduceat(impacts, starts)
    shares = impacts / np.repeat(peaks, counts)

    padded = column_tiles(size) * TILE
    common = counts * COMMON >= padded
    in_columns = spread(starts[common], counts[common])
    levels = np.zeros((np.count_nonzero(common), padded), np.uint8)
    column_of = np.repeat(np.arange(len(levels)), counts[common])
    levels[column_of, chunks[in_columns]] = np.ceil(shares[in_columns] * 15)
    groups = levels.reshape(-1, TILE // GROUP, GROUP)
    columns = np.zeros((len(groups), GROUP), np.uint16)
    for group in range(TILE // GROUP):
        columns |= groups[:, group].astype(np.uint16) << 4 * group

    in_lists = np.repeat(~common, counts)
    places = np.where(common, -np.cumsum(common), offsets_of(counts * ~common)[:-1])
    lists = np.stack([places, counts, peaks.astype(np.float32).view(np.int32)], axis=1).astype(np.int32)
    return {
        "lists": lists.ravel(),
        "chunks": chunks[in_lists],
        "bounds": np.ceil(shares[in_lists] * 255).astype(np.uint8),
        "columns": columns.ravel(),
    }
