"""Recall of an index of own vectors that grew by many writes, and so was never retrained.

python -m benchmarks.drift COLLECTION

The vectors are ColBERTv2's at 2 bits, given to `index.upsert` with their token ids. Recall is the overlap with the
top 10 of exhaustive, uncompressed MaxSim.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import lateshard
from benchmarks import maxsim_inputs
from benchmarks.common import one_thread, print_table
from benchmarks.maxsim import measure
from benchmarks.maxsim_inputs import Vectors

HISTORIES = {
    "One write": (0, 1),
    "50 documents, then the rest in one write": (50, 1),
    "50 documents, then the rest in 200 writes": (50, 200),
    "1 document, then the rest in 200 writes": (1, 200),
}


def main(collection: Path) -> None:
    data, rows = Vectors.load(maxsim_inputs.real(collection)), []
    documents = list(data.documents())
    for name, (first, writes) in HISTORIES.items():
        with tempfile.TemporaryDirectory() as folder:
            index = lateshard.create(folder, model=None)
            for numbers in [range(first), *np.array_split(np.arange(first, len(documents)), writes)]:
                index.upsert([documents[number] for number in numbers])
            info, (found, _) = index.info(), measure(index, data, passes=1)
        rows.append([name, found, f"{info['drift']:.2f}", info["codebooks"], f"{info['centroids']:,}"])
    print_table(
        ["History, with no retraining", "Recall@10 / best found", "Drift", "Codebooks", "Centroids"], rows
    )


if __name__ == "__main__":
    with one_thread():
        main(Path(sys.argv[1]))
