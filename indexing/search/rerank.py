"""Ordering texts that are in no index, by uncompressed MaxSim."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.chunking.chunker import Chunk
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.core.vectors import ceiling_of
from lateshard.indexing.search.hit import Hit, normalized
from lateshard.indexing.search.query import check_text, listed

if TYPE_CHECKING:
    from lateshard.indexing.models.loaded import Models


def rerank_texts(
    models: "Models",
    query: str,
    texts: Sequence[str],
    k: int | None = None,
    is_abandoned: Callable[[], bool] = lambda: False,
) -> list[Hit]:
    """A hit for each text, best first. Its id is the text's position, and a long text counts its best chunk.

    It stops between batches, with no hits, once it `is_abandoned`.
    """
    check_text(query)
    texts = listed(texts, "texts")
    if not all(isinstance(text, str) for text in texts):
        raise InputError("The texts to rerank must be strings.")
    if k is not None and k < 1:
        raise InputError(f"k must be 1 or more, not {k}.")
    if models.maxsim is None:
        raise InputError("Reranking texts needs a MaxSim model, and there is none. Name one.")

    query_vectors = models.maxsim.encode_query(query)
    spans = [found or [Chunk(0, 0)] for found in models.chunk_many([""] * len(texts), texts)]
    passages = [chunk.passage("", text) for text, own in zip(texts, spans, strict=True) for chunk in own]
    scores = np.empty(len(passages), np.float32)
    for batch in models.maxsim.encode_documents(passages):
        if is_abandoned():
            return []
        similarities = query_vectors @ batch.vectors.cpu().numpy().T
        scores[batch.rows] = np.maximum.reduceat(similarities, offsets_of(batch.lengths)[:-1], axis=1).sum(
            axis=0
        )

    ceiling = ceiling_of(query_vectors)
    hits, first = [], 0
    for place, (text, own) in enumerate(zip(texts, spans, strict=True)):
        best = int(scores[first : first + len(own)].argmax())
        (start, end, *_), score = own[best], float(scores[first + best])
        hits.append(Hit(str(place), text[start:end], start, end, "", {}, score, normalized(score, ceiling)))
        first += len(own)
    return sorted(hits, key=lambda hit: -hit.score)[:k]
