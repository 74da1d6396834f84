"""What token pooling saves and costs, on each document's first chunk.

python -m benchmarks.pooling COLLECTION
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import maxsim_inputs
from benchmarks.common import duration, ndcg, one_thread, print_table, records
from benchmarks.maxsim import build, measure
from benchmarks.maxsim_inputs import Vectors


def main(collection: Path) -> None:
    data, rows = Vectors.load(maxsim_inputs.real(collection)), []
    corpus = records(collection / "corpus.jsonl.gz")
    ids = [record["_id"] for record in corpus if (record["title"] + record["text"]).strip()]
    asked = [record["_id"] for record in records(collection / "queries.jsonl.gz")]
    for factor in (1, 2, 3):
        with tempfile.TemporaryDirectory() as folder:
            index, build_seconds = build(data, Path(folder), pool=factor)
            found, seconds = measure(index, data)
            answers = [
                [ids[int(hit.id)] for hit in index.search(vectors=query)] for query in np.array(data.queries)
            ]
            quality = ndcg(collection, dict(zip(asked, answers, strict=True)))
            size = f"{index.info()['bytes']['maxsim'] / 1e6:.1f}"
        rows.append([factor, size, duration(seconds), f"{quality:.3f}", found, duration(build_seconds)])
    print_table(["`--pool`", "MB", "A search", "nDCG@10", "Recall@10 / best found", "Vectors to index"], rows)


if __name__ == "__main__":
    with one_thread():
        main(Path(sys.argv[1]))
