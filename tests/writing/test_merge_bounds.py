"""A merge's memory is bounded, whatever makes its documents large, and its failure costs no write."""

import subprocess
import sys

import pytest

import lateshard
from lateshard.indexing.storage.log import Log
from lateshard.indexing.upkeep import merge_policy, merging
from lateshard.indexing.upkeep.compaction import compact
from lateshard.indexing.upkeep.merge_policy import FAN_IN
from tests.faults import FaultyStore
from tests.writing.site import scores

LIMIT = 40_000
LARGE = {
    "metadata": lambda n: {"text": "cat", "metadata": {"note": str(n) * 1000}},
    "title": lambda n: {"text": "cat", "title": f"{n} " * 700},
    "text": lambda n: {"text": "cat " + f"{n} " * 700},
    "values": lambda n: {"text": "cat", "metadata": {"parts": list(range(100 * n, 100 * n + 100))}},
}


@pytest.fixture
def small_limits(monkeypatch):
    for part in ("text", "filters"):
        monkeypatch.setitem(merge_policy.PART_BYTES, part, LIMIT)


def largest(site):
    return max(shard.size(part) for shard in site.log().head().shards for part in ("text", "filters"))


@pytest.mark.parametrize("kind", LARGE)
def test_no_merge_passes_the_limit(site, small_limits, kind):
    index = lateshard.create(site.url, model=None)
    for number in range(10, 10 + 5 * FAN_IN):
        index.upsert([{"id": str(number), **LARGE[kind](number)}])
    assert index.info()["shards"] < 2 * FAN_IN
    index.compact()
    assert LIMIT / 2 < largest(site) <= LIMIT and len(site.texts()) == 5 * FAN_IN


@pytest.mark.parametrize("kind", LARGE)
def test_a_shard_over_the_limit_is_rewritten_in_pieces(site, small_limits, kind):
    index = lateshard.create(site.url, model=None)
    index.upsert([{"id": str(number), **LARGE[kind](number)} for number in range(10, 90)])
    index.delete(["10"])
    store = FaultyStore(site.url)
    expected = {}

    def rival():
        index.delete(["11", "50", "89"])
        expected.update(documents=site.documents(), scores=scores(index, "cat", "bm25"))

    store.once("create", rival)
    assert compact(Log(store)).shards_after > 2
    assert largest(site) <= 1.2 * LIMIT
    assert {"documents": site.documents(), "scores": scores(site.open(), "cat", "bm25")} == expected


@pytest.mark.parametrize("error", [MemoryError, OSError, ValueError])
def test_a_merge_that_fails_costs_no_write(site, monkeypatch, caplog, error):
    def fail(*_):
        raise error

    index = lateshard.create(site.url, model=None)
    monkeypatch.setattr(merging, "write_shard", fail)
    reports = [index.upsert([{"id": str(number), "text": "cat"}]) for number in range(FAN_IN + 1)]
    assert [report.version for report in reports] == list(range(2, FAN_IN + 3))
    assert f"not merged. {error.__name__}" in caplog.text and len(site.texts()) == FAN_IN + 1


UNDER_A_CAP = """
import logging, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
import lateshard
logging.basicConfig()
index = lateshard.create(sys.argv[1], model=None)
for batch in range(65):
    ids = [f"{batch}-{row}" for row in range(64)]
    index.upsert([{"id": id, "text": "cat", "metadata": {"note": id.ljust(100_000, "x")}} for id in ids])
assert index.info()["shards"] < 16
index.delete([f"{batch}-0" for batch in range(65)])
assert index.compact().rows_dropped == 65 and len(index) == 65 * 63
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, "MiB at the peak")
"""


@pytest.mark.slow
def test_large_metadata_is_merged_under_a_cap_of_2_gb(site):
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP, site.url], stderr=subprocess.PIPE, check=False)
    assert (run.returncode, run.stderr) == (0, b"")
