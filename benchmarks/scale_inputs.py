"""Synthetic MaxSim indexes that are too large to hold uncompressed, and their true hits.

The recipe is that of `maxsim_inputs.synthetic`, with one saving. The codebook is trained by the product's own steps,
on a sample of the size that a build would take. But only 8 noisy copies of each of SciFact's vectors are compressed,
and each vector of a document is one of those, drawn at random. Each document has a `percentile` from 0 to 99, also
drawn at random, for filters.

An exact search of 300 million vectors takes a third of a minute. So the true hits are `exact`'s among the 5,000
documents that score highest with no noise. `check_truth` compares those with an exact search of the whole index.
"""

import json
import shutil
from pathlib import Path

import numba
import numpy as np

import lateshard
from benchmarks import maxsim_inputs
from benchmarks.common import CACHE, quality
from benchmarks.maxsim_inputs import NOISE, RUN, RUNS_EACH, SYNTHETIC_QUERIES, Queries, Vectors
from lateshard.indexing.chunking.chunker import Chunk
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.maxsim import training
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.compressor import Compressor
from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import Origin, Rows, with_origin
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.sources.document import encode_row, table_of_rows
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import SHARD_VECTORS
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing import codebooks
from lateshard.indexing.writing.chunked import stored_spans

LENGTH = RUN * RUNS_EACH
SHARES = {"1%": 1, "10%": 10, "50%": 50}
_POOL = 1 << 16
_AT_ONCE = 1 << 16
_COPIES = 8
_LIKELY = 5000
_VECTORS_A_SHARE = 200_000


@numba.njit(fastmath=True)
def _noisy(source: np.ndarray, places: np.ndarray, pool: np.ndarray, draws: np.ndarray) -> np.ndarray:
    vectors = np.empty((len(places), source.shape[1]), np.float32)
    for at, vector in enumerate(vectors):
        own, noise, squares = source[places[at]], pool[draws[at]], np.float32(0)
        for place in range(len(vector)):
            vector[place] = own[place] + noise[place]
            squares += vector[place] ** 2
        vector *= np.float32(1) / np.sqrt(squares)
    return vectors


@numba.njit(fastmath=True)
def _scores_with_no_noise(similarities: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`similarities` is [source vectors, query vectors], and is left holding the greatest of each run."""
    for step in (1, 2, 4, 8, RUN - 16):
        for at in range(len(similarities) - step):
            own, later = similarities[at], similarities[at + step]
            for vector in range(len(own)):
                own[vector] = max(own[vector], later[vector])
    scores = np.zeros(len(starts), np.float32)
    for at in range(len(starts)):
        one, two, three = (
            similarities[starts[at, 0]],
            similarities[starts[at, 1]],
            similarities[starts[at, 2]],
        )
        total = np.float32(0)
        for vector in range(len(one)):
            total += max(one[vector], two[vector], three[vector])
        scores[at] = total
    return scores


class Corpus:
    def __init__(self, data: Path, millions: int) -> None:
        source, self._random = Vectors.load(maxsim_inputs.real(data / "scifact")), np.random.default_rng(1)
        self._vectors, self._token_ids = np.array(source.vectors, np.float32), np.array(source.token_ids)
        documents, dimensions = millions * 14_000, self._vectors.shape[1]
        self._starts = self._random.integers(0, len(self._vectors) - RUN, (documents, RUNS_EACH))
        self._percentiles = self._random.integers(100, size=documents)
        self._pool = self._random.standard_normal((_POOL, dimensions), np.float32) * (NOISE / dimensions**0.5)
        some = np.arange(SYNTHETIC_QUERIES) * (len(source.queries) // SYNTHETIC_QUERIES)
        self.queries = Queries(np.array(source.queries[some]), np.array(source.query_token_ids[some]))
        self.folder = CACHE / "scale" / f"{millions}M"

    def index(self) -> lateshard.Index:
        path = self.folder / "index"
        if not path.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self._build(path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return lateshard.open(path)

    def true_hits(self) -> dict[str, list[list[str]]]:
        """With no filter, and with each of `SHARES`."""
        path = self.folder / "best.json"
        if not path.exists():
            log, found = Log(Store(self.folder / "index")), {name: [] for name in ("none", *SHARES)}
            snapshot = Snapshot(Catalog(log.store, log.head()))
            chunks = snapshot.catalog.locate([*map(str, range(len(self._starts)))])
            for query in self.queries.vectors:
                scores = _scores_with_no_noise(self._vectors @ query.T, self._starts)
                scorer = MaxSimScorer(snapshot.opened("maxsim"), query)
                for name, hits in found.items():
                    kept = np.flatnonzero(self._percentiles < SHARES.get(name, 100))
                    likely = kept[np.argpartition(-scores[kept], min(_LIKELY, len(kept) - 1))[:_LIKELY]]
                    hits.append([*map(str, likely[np.argsort(-scorer.score(chunks[likely]))[:10]])])
            path.write_text(json.dumps(found))
        return json.loads(path.read_text())

    def check_truth(self, queries: int) -> float:
        index = self.index()
        exact = [
            [hit.id for hit in index.search(vectors=each, exact=True)]
            for each in self.queries.vectors[:queries]
        ]
        return quality(self.true_hits()["none"][:queries], exact).recall

    def _places(self, documents: slice) -> np.ndarray:
        return (self._starts[documents, :, None] + np.arange(RUN)).ravel()

    def _at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draws = self._random.integers(_POOL, size=len(places))
        return _noisy(self._vectors, places, self._pool, draws), self._token_ids[places]

    def _train(self) -> Codebook:
        total = len(self._starts) * LENGTH
        places = self._places(slice(codebooks.sample_size(total) // LENGTH))
        moments = [training.measure(*self._at(part)) for part in np.array_split(places, len(places) >> 19)]
        blueprint, shares = training.plan(moments, total / len(places)), len(places) // _VECTORS_A_SHARE + 1
        owners = training.share_of(blueprint, self._token_ids[places], shares)
        parts = [training.cluster(blueprint, *self._at(places[owners == at]), "cpu") for at in range(shares)]
        return training.assemble(blueprint, parts, "cpu")

    def _copies(self, codebook: Codebook) -> Codes:
        """A row for each copy of each source vector."""
        compressor, places, parts = (
            Compressor(codebook, 2, "cpu"),
            np.arange(len(self._vectors) * _COPIES) // _COPIES,
            [],
        )
        for first in range(0, len(places), _AT_ONCE):
            vectors, token_ids = self._at(places[first : first + _AT_ONCE])
            rows = Ragged(np.arange(len(vectors) + 1), {"vectors": vectors, "token_ids": token_ids})
            parts.append(compressor.compress_rows(rows))
        return Codes.concat(parts)

    def _rows(self, documents: range, copies: Codes) -> Rows:
        places = self._places(slice(documents.start, documents.stop))
        places = places * _COPIES + self._random.integers(_COPIES, size=len(places))
        columns = {name: values.take(places, axis=0) for name, values in copies.vectors.columns.items()}
        vectors = Ragged(np.arange(0, len(places) + 1, LENGTH), columns)
        codes = Codes(vectors, np.ones(len(documents), np.float32), copies.added).trimmed()
        fields = [encode_row(str(at), "", "", {"percentile": int(self._percentiles[at])}) for at in documents]
        table = with_origin(table_of_rows(fields), Origin.OWN_VECTORS)
        spans = stored_spans([[Chunk(0, 0)]] * len(table))
        return Rows(table, spans, {"maxsim": codes})

    def _build(self, path: Path) -> None:
        index, log = lateshard.create(path, model=None), Log(Store(path))
        write, codebook, everything = begin(log), self._train(), range(len(self._starts))
        chosen, step = codebooks.save_new(write, codebook, len(everything) * LENGTH), SHARD_VECTORS // LENGTH
        copies = self._copies(codebook)
        rows = (self._rows(everything[first : first + step], copies) for first in everything[::step])
        shards = [write_shard(write, each, chosen.name, 2) for each in rows]
        commit(log, write, "build", lambda head: codebooks.with_written(head, chosen, shards))
        index.refresh()
        index.compact()
