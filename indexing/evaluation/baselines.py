"""What to compare an index with: one vector for each chunk, and a cross-encoder over BM25's best.

This module imports sentence-transformers, which takes seconds. Import it only where it is needed.
"""

import os
from time import perf_counter
from typing import Any, Protocol

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from lateshard.indexing.chunking.chunker import Passage, title_start
from lateshard.indexing.core.devices import best_device
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.core.progress import Progress
from lateshard.indexing.evaluation.metrics import Ranking
from lateshard.indexing.evaluation.queries import Topic
from lateshard.indexing.evaluation.searching import DEEPER, Answer, K
from lateshard.indexing.evaluation.sparsity import live_chunks
from lateshard.indexing.models.finite import require_finite
from lateshard.indexing.models.quiet import quiet
from lateshard.indexing.models.revisions import explained
from lateshard.indexing.models.uninitialised import restore_constants
from lateshard.indexing.modes.summary import summarize
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.query import plan_query
from lateshard.indexing.search.search import Search
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.sources.document import encodable

RERANKED = 100
_BLOCK = 512


class Baseline(Protocol):
    def prepare(self, progress: Progress) -> int:
        """Build what it searches, and give that one's bytes."""
        ...

    def answer(self, topic: Topic) -> Answer: ...


def load_baseline(name: str, snapshot: Snapshot, trust_remote_code: bool) -> Baseline:
    kind, _, model = name.partition(":")

    def load(loader: Any) -> Any:
        source = os.path.expanduser(model)
        source, _, revision = (source, "", "") if os.path.isdir(source) else source.partition("@")
        with quiet(), explained(model):
            loaded = loader(
                source, revision=revision or None, trust_remote_code=trust_remote_code, device="cpu"
            )
            restore_constants(loaded)
            return loaded.to(best_device())

    if kind == "dense":
        return Dense(snapshot, load(SentenceTransformer), model)
    encoder = load(CrossEncoder)
    # A head that the checkpoint lacks is filled in at random, and so differs between two loads.
    is_trained = all(map(torch.equal, encoder.parameters(), load(CrossEncoder).parameters()))
    if not is_trained or encoder.num_labels != 1:
        raise ModelError(
            f"{model!r} is not a cross-encoder with a trained head that gives one score. "
            "Name one such as cross-encoder/ms-marco-MiniLM-L6-v2."
        )
    return Reranker(snapshot, encoder, model)


class Dense:
    """Exhaustive search over fp32 vectors. A document scores as its best chunk."""

    def __init__(self, snapshot: Snapshot, model: SentenceTransformer, name: str) -> None:
        self._name = name
        self._snapshot = snapshot
        self._model = model
        self._chunks = live_chunks(snapshot)
        self._documents, self._firsts = np.unique(snapshot.owners[self._chunks], return_index=True)
        self._vectors = np.zeros((0, 0), np.float32)

    def prepare(self, progress: Progress) -> int:
        blocks = []
        with progress.stage("dense", len(self._chunks), "chunks") as advance:
            for first in range(0, len(self._chunks), _BLOCK):
                texts = _texts(self._snapshot, self._chunks[first : first + _BLOCK])
                blocks.append(self._encode(self._model.encode_document, texts))
                advance(len(texts))
        self._vectors = np.concatenate(blocks)
        return self._vectors.nbytes

    def answer(self, topic: Topic) -> Answer:
        started = perf_counter()
        query = self._encode(self._model.encode_query, [encodable(topic.text)])
        encoded = perf_counter()
        if self._model.similarity_fn_name in ("cosine", "dot"):
            similarities = self._vectors @ query[0]
        else:
            similarities = self._model.similarity(query, self._vectors)[0].numpy()
        scores = np.maximum.reduceat(similarities, self._firsts)
        _best(scores, K)
        finished = perf_counter()
        best = _best(scores, topic.depth(DEEPER[-1]))
        ranking = Ranking(self._documents[best], scores[best]).without(topic.itself, DEEPER[-1])
        return Answer(ranking, encoded - started, finished - encoded)

    def _encode(self, encode: Any, texts: list[str]) -> np.ndarray:
        is_cosine = self._model.similarity_fn_name == "cosine"
        vectors = encode(texts, normalize_embeddings=is_cosine, show_progress_bar=False).astype(np.float32)
        require_finite(vectors, self._name)
        return vectors


class Reranker:
    """Scores the chunk by which BM25 found each of its best documents. The model's time counts as encoding."""

    def __init__(self, snapshot: Snapshot, model: CrossEncoder, name: str) -> None:
        self._name = name
        self._snapshot = snapshot
        self._model = model

    def prepare(self, progress: Progress) -> int:
        return summarize(self._snapshot.manifest)["bytes"]["bm25"]

    def answer(self, topic: Topic) -> Answer:
        snapshot, started = self._snapshot, perf_counter()
        options = SearchOptions(k=topic.depth(RERANKED), mode="bm25")
        chunks = (
            Search(snapshot, plan_query(snapshot.manifest, options, topic.text), options).collect().chunks
        )
        chunks = chunks[snapshot.owners[chunks] != topic.itself][:RERANKED]
        pairs = [(encodable(topic.text), passage) for passage in _texts(snapshot, chunks)]
        found = perf_counter()
        scores = np.zeros(0, np.float32)
        if pairs:
            # Logits, because a sigmoid rounds the best scores to the same 1.0.
            scores = self._model.predict(pairs, activation_fn=torch.nn.Identity(), show_progress_bar=False)
        require_finite(scores, self._name)
        best = np.argsort(-scores, kind="stable")
        ranking = Ranking(snapshot.owners[chunks[best]], scores[best])
        return Answer(ranking, perf_counter() - found, found - started)


def _texts(snapshot: Snapshot, chunks: np.ndarray) -> list[str]:
    fields = map(snapshot.chunk, chunks.tolist())
    return [encodable(Passage(title_start(title), text).joined) for _, text, _, _, title, _ in fields]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    some = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return some[np.lexsort((some, -scores[some]))]
