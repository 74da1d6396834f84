"""Scoring candidates in full, for as long as one of them may still get in."""

import numpy as np

from lateshard.indexing.maxsim.chunk_score import new_scratch, score_chunk
from lateshard.indexing.maxsim.query import Query
from lateshard.indexing.maxsim.table import Table
from lateshard.indexing.native import kernel
from lateshard.indexing.search.topk import drain, new_heap, offer


@kernel
def score_chunks(
    book: np.ndarray, shards: np.ndarray, query: Query, table: Table, chunks: np.ndarray, reach: float
) -> np.ndarray:
    scratch, scores = new_scratch(book, query), np.empty(len(chunks), np.float32)
    for at in range(len(chunks)):
        scores[at] = score_chunk(book, shards, query, table, chunks[at], reach, scratch)
    return scores


@kernel
def rescore(
    book: np.ndarray,
    shards: np.ndarray,
    query: Query,
    table: Table,
    candidates: np.ndarray,
    rough: np.ndarray,
    count: int,
    reach: float,
    caution: float,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The best `count` of candidates that come in order of their rough scores, and whether it stopped early.

    It learns how far true scores lie from rough ones as it goes, and stops once the next candidate would need
    `caution` deviations more than the usual gain to get in.
    """
    scratch = new_scratch(book, query)
    chunks, scores = new_heap(count)
    mean = squares = 0.0
    sure = False
    for at in range(len(candidates)):
        sure = at >= count + 8 and rough[at] + mean + caution * np.sqrt(squares / (at - 1)) < scores[0]
        if sure:
            break
        score = score_chunk(book, shards, query, table, candidates[at], reach, scratch)
        offer(chunks, scores, candidates[at], score)
        surprise = np.float64(score) - rough[at] - mean
        mean += surprise / (at + 1)
        squares += surprise * surprise * at / (at + 1)
    chunks, scores = drain(chunks, scores)
    return chunks, scores, sure
