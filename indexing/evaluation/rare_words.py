"""A build's check that the default MaxSim search finds its chunks by their rarest words."""

import re
from collections import defaultdict
from itertools import repeat

import numpy as np

from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.maxsim.mode import MaxSim
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store

_WORDS = 16
_CHUNKS_READ = 2000
_HITS = 10
_WORD = re.compile(r"[^\W\d]{4,16}")
"""In a language with no spaces, a run of letters stands in for a word."""


def rare_words_found(worker: Worker, item: tuple[Store, Manifest]) -> float | None:
    """For some words that one chunk has, the share of searches that keep that chunk where exact search would.

    None where there is no such word.
    """
    from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer
    from lateshard.indexing.search.snapshot import Snapshot

    snapshot = Snapshot(Catalog(*item))
    encoder, holders = Models.on(worker, snapshot.manifest.settings).maxsim, defaultdict(set)
    chunks = np.arange(min(len(snapshot.owners), _CHUNKS_READ))
    for chunk, hit in enumerate(snapshot.hits.read(chunks, repeat(0), repeat(0))):
        for word in _WORD.findall(hit.text.lower()):
            holders[word].add(chunk)
    rare = [word for word, own in holders.items() if len(own) == 1]
    if not rare or encoder is None:
        return None

    words, found = rare[:: -(-len(rare) // _WORDS)], []
    for word, vectors in zip(words, encoder.encode_queries(words), strict=True):
        scorer = MaxSimScorer(snapshot.opened(MaxSim.name), vectors, encoder.query_token_ids(word))
        [holder], (hits, scores) = holders[word], scorer.top(_HITS, None, exact=False)
        found.append(holder in hits or scorer.score(np.array([holder]))[0] <= scores[-1])
    return float(np.mean(found))
