"""bm25s with its numba back end, on the texts in a folder's `texts.json`. Its index is kept there.

Prints the seconds a query from text, giving the hits' numbers and giving their texts.
"""

import json
import sys
from functools import partial
from pathlib import Path

import bm25s
import Stemmer
from bm25s.tokenization import Tokenizer

from benchmarks.common import time_queries


def main(folder: Path) -> None:
    texts, saved = json.loads((folder / "texts.json").read_text()), folder / "bm25s"
    tokenizer = Tokenizer(stemmer=Stemmer.Stemmer("english"))
    if not saved.exists():
        index = bm25s.BM25(backend="numba", csc_backend="scipy")
        index.index(
            tokenizer.tokenize(texts["passages"], return_as="tuple", show_progress=False), show_progress=False
        )
        index.save(saved)
        tokenizer.save_vocab(saved)
    index = bm25s.BM25.load(saved)
    tokenizer.load_vocab(saved)
    retrieve = partial(index.retrieve, k=10, n_threads=1, show_progress=False)

    def tokenize(text: str) -> list:
        """The quickest way that it offers: this tokenizer remembers its words, unlike `bm25s.tokenize`."""
        return list(tokenizer.streaming_tokenize([text], update_vocab=False))

    queries, passages = texts["queries"], texts["passages"]

    def documents(text: str) -> list:
        return [passages[number] for number in retrieve(tokenize(text)).documents[0].tolist()]

    seconds = {
        "text in, numbers out": time_queries(lambda text: retrieve(tokenize(text)), queries)[1],
        "text in, texts out": time_queries(documents, queries)[1],
    }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
