"""Seeded token vectors with the structure of real ones, and MaxSim in plain NumPy to compare with."""

from typing import NamedTuple

import numpy as np

import lateshard


class Collection(NamedTuple):
    vectors: list
    token_ids: list
    queries: list


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def collection(documents=600, dimensions=128, length=30, crowding=0.0, query_length=32, seed=0):
    """A token's vectors lie round its meaning, shifted by their document's topic. Tokens follow Zipf's law."""
    random = np.random.default_rng(seed)
    meanings, topics = unit(random.normal(size=(400, dimensions))), unit(random.normal(size=(12, dimensions)))
    shared = crowding * unit(random.normal(size=dimensions))
    frequencies = 1 / np.arange(3, 403)

    def text(tokens):
        noise = unit(random.normal(size=(len(tokens), dimensions)))
        return unit(meanings[tokens] + 0.5 * topics[random.integers(12)] + 0.3 * noise + shared)

    lengths = random.integers(length // 2, length * 3 // 2, documents)
    token_ids = [random.choice(400, count, p=frequencies / frequencies.sum()) for count in lengths]
    queries = [
        text(random.choice(token_ids[at][:8], query_length)) for at in random.integers(documents, size=30)
    ]
    return Collection([text(tokens) for tokens in token_ids], token_ids, queries)


def maxsim(query, documents):
    """For one query, or a stack of them."""
    starts = np.cumsum([0, *map(len, documents[:-1])])
    return np.maximum.reduceat(query @ np.concatenate(documents).T, starts, axis=-1).sum(axis=-2)


def indexed(folder, data, bits=2, with_tokens=True, metadata=lambda number: {}):
    index = lateshard.create(folder / "index", model=None, bits=bits)
    index.upsert(
        {
            "id": str(at),
            "vectors": vectors,
            "token_ids": tokens if with_tokens else None,
            "metadata": metadata(at),
        }
        for at, (vectors, tokens) in enumerate(zip(data.vectors, data.token_ids, strict=True))
    )
    return index


def recall(index, data, **options):
    shares = []
    for query, scores in zip(data.queries, maxsim(np.array(data.queries), data.vectors), strict=True):
        found = {int(hit.id) for hit in index.search(vectors=query, **options)}
        shares.append(len(found & set(np.argsort(-scores)[:10])) / 10)
    return np.mean(shares)
