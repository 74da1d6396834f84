"""A mode that the engine has never heard of, in one file: it counts the vowels that a chunk shares with the query."""

from dataclasses import dataclass

import numpy as np
import pytest

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.explanation import Contribution, Explanation
from lateshard.indexing.modes.mode import Mode, Stored
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.modes.scorer import best_first
from tests import indexes
from tests.partitions import search_across

VOWELS = "aeiou"


def vowel_counts(text):
    return [text.count(vowel) for vowel in VOWELS]


def as_rows(counts):
    return Ragged(np.arange(len(counts) + 1), {"counts": counts})


@dataclass
class VowelScorer:
    shared: np.ndarray
    ceiling: float

    def top(self, count, allowed, exact):
        chunks = np.flatnonzero(self.shared.any(axis=1) & (True if allowed is None else allowed.mask))
        return best_first(chunks, self.score(chunks), count)

    def score(self, chunks):
        return self.shared[chunks].sum(axis=1, dtype=np.float32)


class Vowels(Mode):
    name = "vowels"
    weight = 0.5
    merge_bytes = 1 << 20

    def encode(self, chunks, encoding):
        return as_rows(np.array([vowel_counts(passage.text) for passage in chunks.passages], np.uint16))

    def store(self, rows, codebook, bits):
        return Stored({self.name: rows.columns})

    def load(self, shard, chunks):
        return as_rows(shard.part(self.name)["counts"][chunks])

    def open(self, version, live):
        return np.concatenate([part["counts"] for part in version.parts(self.name)])

    def scorer(self, opened, query, statistics):
        asked = vowel_counts(query.text)
        return VowelScorer(np.minimum(opened, asked), float(sum(asked)))

    def explain(self, opened, asked, chunks):
        for chunk, passage in chunks:
            places = {vowel: passage.text.find(vowel) for vowel in VOWELS}
            yield Explanation(
                [
                    Contribution(self.name, vowel, count, vowel, "text", places[vowel], places[vowel] + 1)
                    for vowel, count in zip(VOWELS, asked.scorer.shared[chunk].tolist(), strict=True)
                    if count
                ]
            )

    def explanation_bytes(self, scorer, chunks, explain, heat_map):
        return 1000


TEXTS = {"a": "banana", "b": "queue", "c": "rhythm", "d": "education"}


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setitem(MODES, Vowels.name, Vowels())
    return indexes.built(tmp_path, [{"id": id, "text": text} for id, text in TEXTS.items()], model="none")


def scores(search, query, **options):
    return {hit.id: hit.score for hit in search(query, mode="vowels", **options)}


def test_it_is_built_and_searched(index):
    assert index.info()["modes"] == ["bm25", "vowels"] and index.info()["bytes"]["vowels"] > 0
    assert scores(index.search, "aaue") == {"d": 3, "a": 2, "b": 2}
    assert scores(index.search, "aaue", filter={"id": "b"}) == {"b": 2}
    assert [hit.id for hit in index.search("banana", mode="hybrid")] == ["a", "d"]


def test_it_is_updated_partitioned_and_compacted(index, tmp_path):
    index.upsert([{"id": "e", "text": "aqua"}, {"id": "b", "text": "tree"}])
    index.delete(["a"])
    expected = {"d": 3, "e": 3, "b": 1}
    assert scores(index.search, "aaue") == scores(search_across(tmp_path / "index", 2), "aaue") == expected
    assert index.compact().shards_after == 1 and not index.verify().problems
    assert scores(index.search, "aaue") == expected


@pytest.mark.parametrize("mode", ["vowels", "hybrid"])
def test_it_explains(index, mode):
    index.upsert([{"id": "long", "text": "rhythm myth. " * 300 + "ouch"}])
    hits = index.search("ouch", mode=mode, explain=True)
    assert max(hit.start for hit in hits) > 0
    for hit in hits:
        assert sum(part.score for part in hit.explanation) == pytest.approx(hit.score)
        own = [part for part in hit.explanation if part.mode == "vowels"]
        assert own and all(index.get(hit.id).text[part.start : part.end] == part.term for part in own)
