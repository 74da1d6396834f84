"""Short queries made from a collection's own words. They are where pruning loses hits that a mean hides."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import maxsim_inputs

QUERIES = 400
_WORD = re.compile(r"\b[a-z]{4,}\b")


class Drawn(NamedTuple):
    vectors: np.ndarray
    token_ids: np.ndarray
    documents: np.ndarray
    """The document that each query was drawn from."""


def _rare_words(passages: list) -> list[tuple[str, int]]:
    """Words that one document has."""
    holders = defaultdict(set)
    for number, passage in enumerate(passages):
        for word in _WORD.findall(passage.joined.lower()):
            holders[word].add(number)
    return [(word, *numbers) for word, numbers in holders.items() if len(numbers) == 1]


def _title_pairs(passages: list) -> list[tuple[str, int]]:
    """Two neighbours among a title's longer words. Where there is no title, the text's opening stands in."""
    random, pairs = np.random.default_rng(0), []
    for number, passage in enumerate(passages):
        words = _WORD.findall((passage.title or passage.text[:60]).lower())
        if len(words) > 1:
            first = random.integers(len(words) - 1)
            pairs.append((" ".join(words[first : first + 2]), number))
    return pairs


KINDS = {"rare words": _rare_words, "title pairs": _title_pairs}


def drawn(collection: Path, kind: str) -> Drawn:
    path = maxsim_inputs.real(collection) / f"{kind}.npz"
    if not path.exists():
        models = maxsim_inputs.colbert()
        found = KINDS[kind](maxsim_inputs.first_chunks(models, collection))
        some = np.random.default_rng(0).permutation(len(found))[:QUERIES]
        texts, documents = zip(*(found[at] for at in some), strict=True)
        np.savez(path, *maxsim_inputs.encode_queries(models, list(texts)), documents)
    with np.load(path) as arrays:
        return Drawn(*arrays.values())
