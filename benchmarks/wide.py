"""Recall with a multilingual model's 384-wide vectors, against uncompressed MaxSim over the same chunks.

python -m benchmarks.wide COLLECTION
"""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

import lateshard
from benchmarks.common import print_table, quality, records
from benchmarks.maxsim_inputs import best_by_maxsim
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.encoding import Encoding
from lateshard.indexing.modes.maxsim.encoding import model_vectors
from lateshard.indexing.modes.resolve import resolve_settings

MODEL = "tokens:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
QUERIES = 200


def main(collection: Path) -> None:
    models = Models(resolve_settings(BuildOptions(model=MODEL), None))
    passages = [
        chunk.passage(record["title"], record["text"])
        for record in records(collection / "corpus.jsonl.gz")
        for chunk in models.chunk(record["title"], record["text"])
    ]
    rows, asked = model_vectors(passages, Encoding(models)), records(collection / "queries.jsonl.gz")
    vectors = rows["vectors"].astype(np.float32)
    texts = [query["text"] for query in asked[:: max(len(asked) // QUERIES, 1)]]
    queries, token_ids = models.maxsim.encode_queries(texts), [*map(models.maxsim.query_token_ids, texts)]
    truth = best_by_maxsim(queries, vectors, rows.offsets)[:, :10].tolist()

    with tempfile.TemporaryDirectory() as folder:
        index = lateshard.create(folder, model=None)
        index.upsert(
            {"id": str(number), "vectors": vectors[start:end], "token_ids": rows["token_ids"][start:end]}
            for number, (start, end) in enumerate(pairwise(rows.offsets))
        )
        results = []
        for name, exact in (("default", False), ("exact", True)):
            found = [
                [int(hit.id) for hit in index.search(vectors=query, token_ids=ids, exact=exact)]
                for query, ids in zip(queries, token_ids, strict=True)
            ]
            results.append([name, quality(found, truth)])
    print(f"{len(vectors):,} vectors, {len(queries)} queries\n")
    print_table(["Search", "Recall@10 / best found"], results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
