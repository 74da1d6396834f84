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

Where the term ids are small, as a model's are, each is its own slot. `terms` and `buckets` are then left out.

A window of SPLADE vectors is ranked, so that a search can read the strongest postings alone. Each term's
`chunks` and `bounds` come greatest first, and it has more:

    heads     uint16   for each column, its `head_length` strongest chunks
    lists     int32    five more for each term, which hold a byte for each of `BANDS`: the bound at that place
                       in its list or head, or 0 past the end. A search that has these need not read `bounds`
"""

import numpy as np

from lateshard.indexing.core.ragged import Arrays, Ragged, offsets_of
from lateshard.indexing.modes.sparse.weights import narrow, saturate

WINDOW = 1 << 16
TILE = 128
GROUP = 32
COMMON = 32  # A term in one of every so many chunks is quicker to add as a column than as a list.
RANKED_COMMON = 16  # Of a ranked list only a part is read, so it may be longer.
BANDS = np.array([0, 1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072])


def column_tiles(size: int) -> int:
    """The tiles in each column of a window. An odd number keeps columns out of each other's cache sets."""
    return (size + TILE - 1) // TILE | 1


def head_length(tiles: int) -> int:
    return tiles * (TILE // RANKED_COMMON)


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
        terms = window["terms"][taken["slots"]] if "terms" in window else taken["slots"].astype(np.uint64)
        columns = {"terms": terms, "weights": taken["weights"]}
        if "lengths" in window:
            columns["lengths"] = np.repeat(window["lengths"][local], taken.lengths)
        parts.append(Ragged(taken.offsets, columns))
        first += len(stored)
    return parts[0] if len(parts) == 1 else Ragged.concat(parts).take(np.argsort(np.concatenate(asked_at)))


def _invert_window(rows: Ragged) -> Arrays:
    window, shift = _number_terms(rows["terms"])
    window |= {"offsets": rows.offsets, "weights": narrow(rows["weights"])}
    chunk_of = np.repeat(np.arange(len(rows), dtype=np.uint16), rows.lengths)

    impacts = rows["weights"].astype(np.float64)
    total_length, filled = 0, int(np.count_nonzero(rows.lengths))
    if "lengths" in rows.columns:
        window["lengths"] = np.zeros(len(rows), np.uint32)
        window["lengths"][chunk_of] = rows["lengths"]
        total_length = int(window["lengths"].sum())
        impacts = saturate(impacts, rows["lengths"], total_length / max(filled, 1))

    bounds = _bound(window["slots"], chunk_of, impacts, len(rows), ranked="lengths" not in window)
    return {**window, **bounds, "header": np.array([shift, total_length, filled], np.int64)}


def _number_terms(ids: np.ndarray) -> tuple[Arrays, int]:
    """Each entry's slot, the arrays that find a term's, and the shift that goes with them."""
    largest = int(ids.max(initial=0))
    # Unused slots take room too, so a fair share must be in use.
    if largest < WINDOW and largest < 3 * np.count_nonzero(np.bincount(ids.astype(np.uint16))):
        return {"slots": narrow(ids)}, 0
    terms, slots = np.unique(ids.astype(np.uint64), return_inverse=True)
    # About one bucket for each term: hashes spread evenly, and a model's ids are nearly their own index.
    shift = min(max(largest.bit_length() - len(terms).bit_length(), 0), 63)
    buckets = offsets_of(np.bincount((terms >> np.uint64(shift)).astype(np.int64))).astype(np.uint32)
    return {"slots": narrow(slots), "terms": terms, "buckets": buckets}, shift


def _bound(slots: np.ndarray, chunks: np.ndarray, impacts: np.ndarray, size: int, ranked: bool) -> Arrays:
    """Lists and columns, from postings in chunk order."""
    counts = np.bincount(slots.astype(np.int64))
    peaks = np.zeros(len(counts))
    np.maximum.at(peaks, slots, impacts)
    bounds = np.ceil(impacts / peaks[slots] * 255).astype(np.uint8)

    # Sorting a posting as one number is several times quicker than finding its place and moving its parts.
    postings = slots.astype(np.uint64) << 24
    if ranked:
        postings = np.sort(postings | (~bounds).astype(np.uint32) << 16 | chunks)
        chunks, bounds = postings.astype(np.uint16), ~(postings >> 16).astype(np.uint8)
    else:
        postings = np.sort(postings | chunks.astype(np.uint32) << 8 | bounds)
        chunks, bounds = (postings >> 8).astype(np.uint16), postings.astype(np.uint8)

    tiles = column_tiles(size)
    common = counts * (RANKED_COMMON if ranked else COMMON) >= tiles * TILE
    in_columns = np.repeat(common, counts)
    places = np.where(common, -np.cumsum(common, dtype=np.int64), offsets_of(counts * ~common)[:-1])
    lists = np.stack([places, counts, peaks.astype(np.float32).view(np.int32)], axis=1).astype(np.int32)
    arrays = {
        "lists": lists.ravel(),
        "chunks": chunks[~in_columns],
        "bounds": bounds[~in_columns],
        "columns": _columns(chunks[in_columns], bounds[in_columns], counts[common], tiles),
    }
    if not ranked:
        return arrays
    starts, length = offsets_of(counts)[:-1, None], head_length(tiles)
    profiles = bounds.take(starts + BANDS, mode="clip") * (np.minimum(counts, length)[:, None] > BANDS)
    arrays["lists"] = np.hstack([lists, profiles.view(np.int32)]).ravel()
    return {**arrays, "heads": chunks[starts[common] + np.arange(length)].ravel()}


def _columns(chunks: np.ndarray, bounds: np.ndarray, counts: np.ndarray, tiles: int) -> np.ndarray:
    """From the common terms' postings, term after term, and the number that each has."""
    levels = np.zeros(len(counts) * tiles * TILE, np.uint8)
    levels[np.repeat(np.arange(len(counts)) * tiles * TILE, counts) + chunks] = (bounds - 1) // 17 + 1
    groups = levels.reshape(-1, TILE // GROUP, GROUP)
    columns = np.zeros((len(groups), GROUP), np.uint16)
    for group in range(TILE // GROUP):
        columns |= groups[:, group].astype(np.uint16) << 4 * group
    return columns.ravel()
