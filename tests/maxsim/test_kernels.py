import json
import os
import subprocess
import sys

import numpy as np
import pytest

from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.core.topk import drain, new_heap, offer
from lateshard.indexing.modes.maxsim import codes, lists
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.compressor import Compressor
from lateshard.indexing.modes.maxsim.fixed_point import ROW_ZERO, blend_weight, residual_levels
from lateshard.indexing.modes.maxsim.group import ShardGroup
from lateshard.indexing.modes.maxsim.integers import to_integers, to_rows
from lateshard.indexing.modes.maxsim.layout import ShardCodes
from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer
from tests.codebooks import train
from tests.maxsim.collections import collection, maxsim, unit


def rows_of(data):
    columns = {"vectors": np.concatenate(data.vectors), "token_ids": np.concatenate(data.token_ids)}
    return Ragged(offsets_of([len(vectors) for vectors in data.vectors]), columns)


def compressed(data, bits):
    """The codebook never saw the last token ids, so some centroids are added."""
    rows = rows_of(data)
    seen = rows["token_ids"] < 350
    codebook = train(rows["vectors"][seen], rows["token_ids"][seen])
    return codebook, Compressor(codebook, bits, "cpu").compress_rows(rows)


def shards_of(stored, count=1):
    parts = np.array_split(np.arange(len(stored)), count)
    taken = [stored.take(rows).trimmed() for rows in parts]
    return [
        ShardCodes(rows[0], codes.to_arrays(own), own.added) for rows, own in zip(parts, taken, strict=True)
    ]


def scorer(codebook, shards, query):
    return MaxSimScorer([ShardGroup(codebook, shards, shards[-1].end)], query)


@pytest.mark.parametrize(
    ("bits", "dimensions", "query_length", "length"),
    [
        (1, 128, 32, 20),
        (2, 128, 32, 20),
        (4, 128, 32, 20),
        (2, 48, 5, 20),
        (1, 7, 1, 4),
        (4, 384, 70, 20),
        (2, 96, 33, 500),
    ],
)
def test_scores_equal_numpy_on_the_decompressed_vectors(bits, dimensions, query_length, length):
    data = collection(30, dimensions, length, query_length=query_length)
    codebook, stored = compressed(data, bits)
    documents = np.split(codes.decompress(stored, codebook), stored.vectors.offsets[1:-1])
    for query in data.queries[:3]:
        found = scorer(codebook, shards_of(stored, 3), query).score(np.arange(30))
        np.testing.assert_allclose(found, maxsim(query, documents), atol=0.01 * query_length**0.7)


def test_each_doubling_of_the_bits_cuts_the_error():
    data = collection(100)
    errors = []
    for bits in (1, 2, 4):
        codebook, stored = compressed(data, bits)
        errors.append(np.square(codes.decompress(stored, codebook) - np.concatenate(data.vectors)).mean())
    assert errors[0] > 2.5 * errors[1] > 2.5 * 8 * errors[2] > 0


@pytest.mark.parametrize("width", [32, 128, 384, 2048])
def test_no_sum_can_leave_sixteen_bits(width):
    random = np.random.default_rng(0)
    one_half = np.tile([1, 1, 0, 0], width // 4)
    worst = np.array(
        [np.ones(width), one_half, np.eye(width)[0], *random.normal(size=(20, width))], np.float32
    )
    queries = to_integers(worst, 127)[0].astype(int)
    rows = [to_rows(worst)[0].astype(int) - ROW_ZERO]
    gain = codes.residual_gain(width)
    for bits in (1, 2, 4):
        levels = residual_levels(bits, width)
        scaled = worst / np.linalg.norm(worst, axis=1, keepdims=True) * gain * width**0.5
        rows.append(levels[np.abs(scaled[..., None] - levels).argmin(-1)])
    # A centroid and a residual together, with every component rounded away from zero.
    rows += [np.sign(each) * np.floor(np.abs(each) * blend_weight(width) / 256 + 0.5) for each in rows]
    for half in (one_half, 1 - one_half):
        assert np.abs(np.concatenate(rows) * half @ queries.T).max() < 1 << 15
    assert np.abs(np.concatenate(rows)).max() < ROW_ZERO


def test_shards_and_code_widths_change_no_answer():
    data = collection(1500, 32)
    codebook, stored = compressed(data, 2)
    whole, split = shards_of(stored), shards_of(stored, 7)
    for name in ("centroids", "list_centroids", "list_chunks"):
        split[2].arrays[name] = split[2].arrays[name].astype(np.uint32)
    for query in data.queries[:10]:
        one, many = (scorer(codebook, shards, query) for shards in (whole, split))
        chunks, scores = one.top(10, None, exact=False)
        np.testing.assert_array_equal(many.top(10, None, exact=False), (chunks, scores))
        np.testing.assert_array_equal(many.score(chunks), scores)


def test_a_pooled_vector_gets_a_centroid_sooner_than_one_that_its_token_id_names_whole():
    rows = rows_of(collection(600, 64))
    codebook = train(rows["vectors"], rows["token_ids"])
    vectors = unit(rows["vectors"] + np.roll(rows["vectors"], 1, axis=0))
    merged = Ragged(rows.offsets, rows.columns | {"vectors": vectors})
    pooled = Ragged(rows.offsets, merged.columns | {"places": np.zeros(len(vectors), np.uint32)})
    whole, shared = (
        codes.errors(Compressor(codebook, 4, "cpu").compress_rows(each), 4) for each in (merged, pooled)
    )
    assert np.quantile(shared, 0.99) < 1.1 * codebook.error_limits.mean() < np.quantile(whole, 0.99)


def test_merged_lists_change_no_answer(monkeypatch):
    monkeypatch.setattr(lists, "_MOST_CHUNKS", 700)
    data = collection(1500, 32)
    codebook, stored = compressed(data, 2)
    shards = shards_of(stored, 10)
    del shards[2]  # As if another codebook had it.
    group, allowed = ShardGroup(codebook, shards, 1500), np.arange(1500) % 10 > 0

    def answers(family_for):
        return [MaxSimScorer([family_for()], query).top(10, allowed, exact=False) for query in data.queries]

    apart = answers(lambda: ShardGroup(codebook, shards, 1500))
    assert len(group.lists.table()) > 3
    for _ in range(2):
        np.testing.assert_array_equal(answers(lambda: group), apart)
    assert len(group.lists.table()) == 3


def test_added_centroids_fit_new_vectors_and_survive_cutting_and_joining():
    (codebook, old), other = compressed(collection(100), 2), rows_of(collection(100, seed=1))
    new = Compressor(codebook, 2, "cpu").compress_rows(other)
    assert 0 < len(new.added.centroids) < len(other["vectors"]) / 4
    assert np.quantile(codes.errors(new, 2), 0.99) < 1.3 * codebook.error_limits[0]

    order = np.random.default_rng(0).permutation(100)
    joined = Codes.concat([new.take(order[:40]), old, new.take(order[40:])])
    expected = [
        codes.decompress(part, codebook) for part in (new.take(order[:40]), old, new.take(order[40:]))
    ]
    np.testing.assert_allclose(codes.decompress(joined, codebook), np.concatenate(expected), atol=1e-6)
    assert len(joined.added.centroids) == len(Codes.concat([new, old]).added.centroids)


def test_the_heap_keeps_the_best_with_ties_by_chunk():
    random = np.random.default_rng(0)
    for count in (1, 2, 7, 50, 80):
        values = random.integers(0, 9, 60).astype(np.float32)
        heap = new_heap(count)
        for chunk in random.permutation(60):
            offer(*heap, chunk, values[chunk])
        assert drain(*heap)[0].tolist() == sorted(range(60), key=lambda chunk: -values[chunk])[:count]


def answers():
    data, found = collection(1200, 48, query_length=40), []
    for bits in (1, 2, 4):
        codebook, stored = compressed(data, bits)
        best = scorer(codebook, shards_of(stored), data.queries[0]).top(10, None, exact=False)
        found.append([values.tolist() for values in best])
    return found


@pytest.mark.slow
def test_the_portable_kernels_give_the_same_numbers():
    program = f"import json; from {__name__} import answers; print(json.dumps(answers()))"
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    output = subprocess.run(
        [sys.executable, "-c", program], env=generic, capture_output=True, check=True
    ).stdout
    for portable, native in zip(json.loads(output), answers(), strict=True):
        assert portable[0] == native[0]
        np.testing.assert_allclose(portable[1], native[1], rtol=1e-6)
