import gzip
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources import document, staging
from lateshard.indexing.sources import splits as sources
from lateshard.indexing.sources.document import SCHEMA, Document
from lateshard.indexing.sources.spill import bucket_range
from lateshard.indexing.sources.splits import find_splits
from lateshard.indexing.sources.staging import (
    bucket_count,
    cut,
    estimate_tokens,
    load_bucket,
    stage_split,
)
from lateshard.indexing.storage.store import Store
from tests.sources.reading import jsonl, stage, texts, to_table, write


@pytest.mark.parametrize(
    ("split_bytes", "spill_bytes", "buckets", "fan_out"),
    [(1 << 20, 1 << 20, 1, 8), (2000, 900, 8, 8), (2000, 900, 8, 4), (2000, 900, 8, 2)],
)
def test_staging_agrees_with_a_dictionary(tmp_path, monkeypatch, split_bytes, spill_bytes, buckets, fan_out):
    monkeypatch.setattr(staging, "FAN_OUT", fan_out)
    monkeypatch.setattr(sources, "SPLIT_BYTES", split_bytes)
    monkeypatch.setattr(staging, "SPILL_BYTES", spill_bytes)
    monkeypatch.setattr(staging, "_BATCH_BYTES", 300)
    choose = random.Random(1)
    rows = [
        {"id": str(choose.randrange(150)), "text": f"row {at}" if at % 10 else choose.choice(["", " ", None])}
        for at in range(400)
    ]
    # Named against the alphabet: the order given is what counts.
    paths = write(tmp_path / "b.jsonl", jsonl(*rows[:200])), write(tmp_path / "a.jsonl", jsonl(*rows[200:]))
    read = stage(*paths, buckets=buckets, store=Store(tmp_path / "index"))

    kept = [row for at, row in enumerate(rows) if at % 10]
    expected = {row["id"]: row["text"] for row in kept}
    assert {id: each.text for id, each in read.documents.items()} == expected
    assert (read.summary.rows, read.summary.skipped) == (360, 40)
    assert read.summary.skipped_ids == tuple(row["id"] for row in rows[::10][:20])
    assert sum(bucket.duplicates for bucket in read.buckets) == 360 - len(expected)
    for number, bucket in enumerate(read.buckets):
        keys = bucket.table["key"].to_pylist()
        lowest, highest = bucket_range(number, buckets)
        assert keys == sorted(set(keys))
        assert lowest <= keys[0] and keys[-1] <= highest
        assert 0 < len(bucket.duplicate_ids) <= 20
        assert all(sum(row["id"] == id for row in kept) > 1 for id in bucket.duplicate_ids)


def test_reads_grow_with_the_corpus_and_not_with_its_square(tmp_path, monkeypatch):
    for name, value in {"FAN_OUT": 4, "SPILL_BYTES": 2000, "_BATCH_BYTES": 200}.items():
        monkeypatch.setattr(staging, name, value)
    reads, read_range = [], Store.read_range
    monkeypatch.setattr(Store, "read_range", lambda *given: reads.append(given) or read_range(*given))

    def reads_for(buckets):
        reads.clear()
        rows = [{"id": number, "text": "x" * 150} for number in range(10 * buckets)]
        store = Store(f"memory://{tmp_path.name}")
        read = stage(write(tmp_path / "a.jsonl", jsonl(*rows)), buckets=buckets, store=store)
        assert len(read.documents) == len(rows) and not store.list()
        return len(reads)

    # Four times the corpus takes three rounds in place of two. The square would be sixteen times.
    assert reads_for(64) < 7 * reads_for(16)


def test_ids_that_share_a_key_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "xxh3_64_intdigest", lambda data: 2**64 - 1)
    rows = [{"id": id, "text": str(at)} for at, id in enumerate("babca")]
    found = texts(write(tmp_path / "a.jsonl", jsonl(*rows)), buckets=4)
    assert list(found.items()) == [("a", "4"), ("b", "2"), ("c", "3")]


def test_one_compressed_file_is_spilled_as_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "SPILL_BYTES", 1 << 20)
    content = jsonl(*({"id": number, "text": "x" * 10_000} for number in range(1000)))
    (split,) = find_splits([write(tmp_path / "a.jsonl.gz", gzip.compress(content.encode()))], SourceOptions())
    store = Store(tmp_path / "index")
    staged = stage_split(split, 0, SourceOptions(), store, "staging", 2)
    assert len(staged.spills) == 5
    assert sum(load_bucket(store, staged.spills, bucket).table.num_rows for bucket in range(2)) == 1000


@pytest.mark.parametrize("buckets", [1, 2])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:10]])
def test_a_damaged_spill_is_refused(tmp_path, buckets, damage):
    path = write(tmp_path / "a.jsonl", jsonl(*({"id": number, "text": "x"} for number in range(20))))
    store = Store(tmp_path / "index")
    staged = stage_split(find_splits([path], SourceOptions())[0], 0, SourceOptions(), store, "s", buckets)
    store.write(staged.spills[0].key, damage(store.read(staged.spills[0].key)))
    with pytest.raises(StoreError, match="damaged"):
        load_bucket(store, staged.spills, buckets - 1)


def test_bucket_count_is_a_power_of_two():
    counts = [bucket_count(size << 20) for size in (0, 64, 65, 256, 257)]
    assert counts == [1, 1, 2, 4, 8]


def test_token_estimates_are_fair_to_cjk():
    table = to_table(
        [Document("a", "word" * 100), Document("b", "語" * 99 + "\ud800"), Document("c", "", "語" * 100)]
    )
    assert estimate_tokens(table).tolist() == [103, 103, 103]
    assert estimate_tokens(table.slice(1)).tolist() == [103, 103]
    assert estimate_tokens(SCHEMA.empty_table()).tolist() == []
    assert cut(SCHEMA.empty_table(), 100) == []


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40) | st.integers(1, 3000), min_size=1, max_size=60), st.integers(1, 800))
def test_pieces_cover_the_table_evenly(lengths, piece_tokens):
    table = to_table([Document(str(at), "x" * length) for at, length in enumerate(lengths)])
    pieces = cut(table, piece_tokens)
    sizes = [estimate_tokens(piece).sum() for piece in pieces]
    assert pa.concat_tables(pieces) == table
    assert min(sizes) > 0
    assert max(sizes) <= 2 * (piece_tokens + estimate_tokens(table).max())
    assert len(pieces) == 1 or sizes[-1] >= piece_tokens / 3
