"""Scoring candidates in full, for as long as some of them may still get in."""

import math

import numpy as np

from lateshard.indexing.core.native import kernel
from lateshard.indexing.core.topk import new_heap, offer
from lateshard.indexing.modes.maxsim.chunk_score import new_scratch, score_chunk
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.scorer import Scored

_TO_LEARN_FROM = 16
"""At least this many chunks are scored that are not echoes."""
_ALIKE = 3.5
"""Scores are alike within this many of the table's steps, times the root of the number of query vectors."""
_RECENT = 3
"""A score is an echo if it is like most of this many before it. Copies of a chunk give echoes, which say nothing
new, so they count neither as hits nor as examples in judging when to stop."""


@kernel
def score_chunks(book: np.ndarray, shards: np.ndarray, query: PackedQuery, chunks: np.ndarray) -> np.ndarray:
    scratch, scores = new_scratch(book, query), np.empty(len(chunks), np.float32)
    for at in range(len(chunks)):
        scores[at] = score_chunk(
            book, shards, query, chunks[at], chunks[min(at + 1, len(chunks) - 1)], scratch
        )
    return scores


@kernel
def _expected_hits(rough: np.ndarray, gains: np.ndarray, to_beat: float, enough: float) -> float:
    """How many of these rough scores would beat a score, if their gains were normal and like those seen.

    They descend. Counting stops at `enough`.
    """
    mean, deviation, total = gains.mean(), max(gains.std(), 1e-30), 0.0
    for at in range(len(rough)):
        chance = 0.5 * math.erfc((to_beat - rough[at] - mean) / deviation / math.sqrt(2))
        total += chance
        if total > enough or total + chance * (len(rough) - at) < enough:
            break
    return total


@kernel
def _is_echo(scores: np.ndarray, at: int, tolerance: float) -> bool:
    alike = 0
    for earlier in range(max(at - _RECENT, 0), at):
        alike += abs(scores[earlier] - scores[at]) <= tolerance
    return 2 * alike > _RECENT


@kernel
def rescore(
    book: np.ndarray,
    shards: np.ndarray,
    query: PackedQuery,
    chunks: np.ndarray,
    rough: np.ndarray,
    places: np.ndarray,
    known: Scored,
    count: int,
    missed: float,
) -> tuple[Scored, int]:
    """Score chunks in the order of their `rough` scores, and add them to those `known`, which ascend.

    It learns how far true scores lie from rough ones as it goes, and stops once all the remaining chunks together
    are expected to hold no more than `missed` of the best `count`. It also gives how far it had to go: the
    last of those hits' `places`, or how many chunks it scored if that is more.
    """
    scratch = new_scratch(book, query)
    scores, is_new = np.empty(len(chunks), np.float32), np.ones(len(chunks), np.bool_)
    best, best_scores = new_heap(count)
    gains, tolerance = np.empty(len(chunks), np.float32), _ALIKE * query.step * len(query.weights) ** 0.5
    done, learned, check = 0, 0, count + _TO_LEARN_FROM // 2
    while done < len(chunks):
        if done >= check and learned >= _TO_LEARN_FROM:
            if _expected_hits(rough[done:], gains[:learned], best_scores[0], missed) <= missed:
                break
            check = done + done // 12 + 1
        earlier = np.searchsorted(known[0], chunks[done])
        if earlier < len(known[0]) and known[0][earlier] == chunks[done]:
            scores[done], is_new[done] = known[1][earlier], False
        else:
            following = chunks[min(done + 1, len(chunks) - 1)]
            scores[done] = score_chunk(book, shards, query, chunks[done], following, scratch)
        if not _is_echo(scores, done, tolerance):
            offer(best, best_scores, done, scores[done])
            gains[learned] = scores[done] - rough[done]
            learned += 1
        done += 1

    new = np.flatnonzero(is_new[:done])
    chunks, scores = np.concatenate((known[0], chunks[new])), np.concatenate((known[1], scores[new]))
    order = np.argsort(chunks)
    return (chunks[order], scores[order]), max(places[best].max(), done)
