"""What format 1 left out of a shard is supplied as it is read, and stored by compaction."""

import numpy as np
import pytest

import lateshard
from lateshard.indexing.filters import keys as filter_keys
from lateshard.indexing.modes.maxsim import codes, compressor, pruning
from lateshard.indexing.shards import writer
from tests.maxsim.collections import collection
from tests.maxsim.test_lost_hits import WIDTH, WORDS, assert_words_found, records, with_rare_words
from tests.search.test_filters import MOMENT_SPELLINGS


def lacking(name, make):
    return lambda *given: {key: array for key, array in make(*given).items() if key != name}


def test_words_that_got_no_centroid_are_found(tmp_path, monkeypatch):
    data, index = with_rare_words(collection(2500, WIDTH)), lateshard.create(tmp_path, model=None)
    with monkeypatch.context() as patch:
        patch.setattr(compressor, "_CLOSE", np.inf)
        patch.setattr(codes, "to_arrays", lacking("longest", codes.to_arrays))
        index.upsert(records(data)[600:])
        index.upsert(records(data)[:600])
    monkeypatch.setattr(pruning, "CENTROIDS", 4)
    stored = index.info()["centroids"]
    assert_words_found(index.search, data)
    before = index.search(vectors=data.queries[0][0])

    index.compact()
    assert index.info()["centroids"] >= stored + WORDS
    assert_words_found(index.search, data)
    assert index.search(vectors=data.queries[0][0]) == before


@pytest.mark.parametrize("spelling", [*MOMENT_SPELLINGS, "02/03/2025"])
def test_dates_that_were_kept_as_text_are_found(tmp_path, monkeypatch, spelling):
    index = lateshard.create(tmp_path, model=None)
    # Format 1 knew that these had several readings, or thought so.
    unsure = {"02/03/2025", "02/Mar/25 4:37 PM"}
    with monkeypatch.context() as patch:
        patch.setattr(filter_keys, "meanings", lambda text: {text, ""} if text in unsure else {text})
        patch.setattr(writer, "filter_arrays", lacking("edition", filter_keys.filter_arrays))
        index.upsert(
            [{"id": "a", "text": "cat", "at": spelling}, {"id": "b", "text": "cat", "at": "2024-06-01"}]
        )
    assert [hit.id for hit in index.search("cat", filter={"at": {"$gte": "2025-01-01"}})] == ["a"]
