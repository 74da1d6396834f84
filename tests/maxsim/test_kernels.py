import json
import os
import subprocess
import sys

import numpy as np
import pytest

from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.core.topk import drain, new_heap, offer
from lateshard.indexing.modes.maxsim import codes, layout, training
from lateshard.indexing.modes.maxsim.candidates import NO_BITS, from_lists
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.compressor import Compressor
from lateshard.indexing.modes.maxsim.fixed_point import ROW_ZERO, blend_weight, from_rows, residual_levels
from lateshard.indexing.modes.maxsim.group import PlacedSet, ShardCodes, ShardGroup, ShardSet
from lateshard.indexing.modes.maxsim.integers import to_integers, to_rows
from lateshard.indexing.modes.maxsim.lists import invert
from lateshard.indexing.modes.maxsim.probes import Probes
from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer
from lateshard.indexing.modes.scorer import Selection
from tests.codebooks import train
from tests.maxsim.collections import collection, maxsim, unit

NUMBERED = ("centroids", "subcentroids")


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
    """Each one's first chunk, and its codes."""
    parts = np.array_split(np.arange(len(stored)), count)
    taken = [stored.take(rows).trimmed() for rows in parts]
    return [
        (rows[0], ShardCodes(codes.to_arrays(own), own.added)) for rows, own in zip(parts, taken, strict=True)
    ]


def placed(codebook, shards, held=None):
    """Some shards with lists that span them, of which a version holds those at the places in `held`."""
    held = range(len(shards)) if held is None else held
    lists = invert([(own.arrays, own.added) for _, own in shards], sum(own.facts[2] for _, own in shards))
    firsts, own = zip(*(shards[at] for at in held), strict=True)
    return PlacedSet(ShardSet(codebook, lists, own, held), np.array(firsts))


def scorer(codebook, shards, query):
    chunks = sum(len(own.holds) for _, own in shards)
    return MaxSimScorer([ShardGroup(codebook, [placed(codebook, shards)], chunks)], query)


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
    split[2][1].arrays["centroids"] = split[2][1].arrays["centroids"].astype(np.uint32)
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


@pytest.fixture
def split_codebooks(monkeypatch):
    monkeypatch.setattr(training, "SPLIT_FROM", 0)
    monkeypatch.setattr(training, "LIST_VECTORS", 10)


def test_a_vector_has_the_nearest_subcentroid_of_its_centroid(split_codebooks):
    data = collection(300, 32)
    codebook, stored = compressed(data, 2)
    vectors = (np.concatenate(data.vectors) - codebook.mean) @ codebook.basis
    rows, offsets = (
        from_rows(codebook.subcentroids, codebook.subcentroid_scales),
        codebook.subcentroid_offsets,
    )
    arrays = codes.to_arrays(stored)
    numbers, ranks = (codes.from_arrays(arrays, None, np.arange(300)).vectors[name] for name in NUMBERED)
    assert 0.5 < np.mean(ranks > 0) < 1
    for vector, number, rank in zip(vectors, numbers, ranks, strict=True):
        own = rows[offsets[number] : offsets[number + 1]] if number < len(codebook) else rows[:0]
        distances = np.square(own - vector).sum(1)
        assert distances[rank - 1] == pytest.approx(distances.min(), abs=1e-5) if len(own) else rank == 0


@pytest.mark.parametrize("masked", [False, True])
def test_candidates_equal_numpy_on_the_codes_whichever_shards_share_lists(split_codebooks, masked):
    data, random = collection(9000, 32, length=6), np.random.default_rng(0)
    codebook, stored = compressed(data, 2)
    shards = shards_of(stored.take(np.arange(5000)))
    shards += [(5000 + first, own) for first, own in shards_of(stored.take(np.arange(5000, 9000)), 5)]
    # The second shard has gone, and one set's shards lie on both sides of another's.
    sets = [placed(codebook, shards[3:5]), placed(codebook, [shards[at] for at in (5, 1, 0, 2)], [0, 2, 3])]
    group, allowed = ShardGroup(codebook, sets, 9000), Selection(random.random(9000) < 0.5)

    keys, owners = [], []
    for shard, row in zip(group.shards, group.shard_table, strict=True):
        own = codes.from_arrays(shard.arrays, shard.added, np.arange(len(shard.holds))).vectors
        numbers, ranks = (own[name].astype(int) for name in NUMBERED)
        keys.append(256 * (numbers + row[layout.SHIFT] * (numbers >= len(codebook))) + ranks)
        owners.append(row[layout.FIRST_CHUNK] + np.arange(len(own)).repeat(own.lengths))
    keys, owners = np.concatenate(keys), np.concatenate(owners)
    asked = np.flatnonzero(random.random(keys.max() + 2000) < 0.2)
    gains = random.integers(0, 100, (2, len(asked), 32), np.uint8)

    best, on_a_list = np.zeros((9000, 64), int), np.isin(keys, asked)
    np.maximum.at(best, owners[on_a_list], np.hstack(gains)[asked.searchsorted(keys[on_a_list])])
    expected = best.sum(1) * (allowed.mask | (not masked))
    assert (keys[on_a_list] >= 256 * len(codebook)).any()
    for count in (50, 9000):
        found = from_lists(group.lists, Probes(asked, gains), allowed.bits if masked else NO_BITS, count)
        assert len(set(found)) == len(found)
        assert expected[found].tolist() == sorted(expected[expected > 0], reverse=True)[:count]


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
