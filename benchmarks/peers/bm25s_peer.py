"""bm25s with its numba back end, on the passages and queries of a JSON file: seconds a query, three ways."""

import json
import sys
from functools import partial
from pathlib import Path

import bm25s
import Stemmer

from benchmarks.common import time_queries


def main(path: Path) -> None:
    texts = json.loads(path.read_text())
    tokenize = partial(bm25s.tokenize, stemmer=Stemmer.Stemmer("english"), show_progress=False)
    index = bm25s.BM25(backend="numba")
    index.index(tokenize(texts["passages"]), show_progress=False)
    retrieve = partial(index.retrieve, k=10, n_threads=1, show_progress=False)

    queries = texts["queries"]
    ids = [index.get_tokens_ids(words) for words in tokenize(queries, return_ids=False)]
    ids = [query for query in ids if query]
    seconds = {
        "text, one query a call": time_queries(
            lambda text: retrieve(tokenize(text, return_ids=False)), queries
        )[1],
        "term ids, one query a call": time_queries(lambda query: retrieve([query]), ids)[1],
        "term ids, all queries in one call": time_queries(retrieve, [ids])[1] / len(ids),
    }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
