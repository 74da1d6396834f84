"""Counting, facets, exporting and deleting, on a million short documents of ten tenants, with no model.

python -m benchmarks.listing
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable

import lateshard
from benchmarks.common import one_thread, print_table
from tests.indexes import sentence

DOCUMENTS, TENANTS, TOPICS = 1_000_000, 10, 200


def seconds(work: Callable[[], object], runs: int = 1) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(runs))


def main(folder: str) -> None:
    index, texts = lateshard.create(folder, model=None), [sentence(seed, 30) for seed in range(1000)]
    index.upsert(
        {
            "id": str(at),
            "text": texts[at % 1000],
            "tenant": f"t{at % TENANTS}",
            "topic": f"topic {at // 7 % TOPICS}",
        }
        for at in range(DOCUMENTS)
    )
    one = {"tenant": "t1"}
    rows = [
        ["Count one tenant", f"{1000 * seconds(lambda: index.count(one), 21):.1f} ms"],
        [f"Facets of {TOPICS} values", f"{1000 * seconds(lambda: index.facets('topic'), 21):.1f} ms"],
        ["The same for one tenant", f"{1000 * seconds(lambda: index.facets('topic', one), 21):.1f} ms"],
        ["Export", f"{DOCUMENTS / seconds(lambda: index.export(os.devnull)):,.0f} a second"],
        [
            "Relabel one tenant",
            f"{seconds(lambda: index.update_metadata(filter=one, set={'seen': True})):.2f} s",
        ],
        ["Delete another", f"{seconds(lambda: index.delete(filter={'tenant': 't2'})):.2f} s"],
    ]
    print_table(["Call", "Time"], rows)


if __name__ == "__main__":
    with one_thread(), tempfile.TemporaryDirectory() as scratch:
        main(scratch)
