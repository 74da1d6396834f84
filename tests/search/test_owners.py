import numpy as np
import pytest

import lateshard
from lateshard.indexing.search import snapshot as snapshots


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Three shards of documents with one to three chunks, and a deleted one."""
    index = lateshard.create(tmp_path_factory.mktemp("owners"), model=None, chunk_tokens=8)
    for first in (0, 10, 20):
        index.upsert(
            {"id": at, "text": "word " * (1 + 7 * (at % 3)), "n": at} for at in range(first, first + 10)
        )
    index.delete(["4"])
    return index


def test_chunks_and_documents_lead_to_each_other(index):
    owners, catalog = index._snapshot.owners, index._snapshot.catalog
    counts = np.concatenate([np.diff(keys["chunk_offsets"]) for keys in catalog.parts("keys")])
    expected, random = np.arange(30).repeat(counts), np.random.default_rng(0)
    assert counts.max() > 1 and owners[np.arange(len(owners))].tolist() == expected.tolist()
    for share in (0, 0.2, 0.8, 1):
        mask = random.random(30) < share
        assert owners.chunk_mask(mask).tolist() == mask[expected].tolist()
        assert owners.chunks_of(np.flatnonzero(mask)).tolist() == np.flatnonzero(mask[expected]).tolist()
    for look_up in (owners.__getitem__, owners.chunks_of):
        with pytest.raises(IndexError):
            look_up(np.array([len(owners)]))


def test_a_version_keeps_its_latest_filters_and_tells_them_apart(index):
    snapshot, bounds = index._snapshot, range(1, snapshots.KEPT_FILTERS + 2)
    selections = [snapshot.selected({"n": {"$lt": bound}}) for bound in bounds]
    assert snapshot.selected({"n": {"$lt": 2}}) is selections[1]
    assert snapshot.selected({"n": {"$lt": 1}}) is not selections[0]
    for bound in [*bounds, *bounds[::-1]]:
        hits = index.search("word", k=30, filter={"n": {"$lt": bound}})
        assert {int(hit.id) for hit in hits} == {*range(bound)} - {4}
