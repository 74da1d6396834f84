"""What the default MaxSim search finds of `exact`'s hits, on the queries and indexes that are hardest for it.

python -m benchmarks.lost_hits DATA COLLECTION [SETTING...]

Each index holds ColBERTv2's vectors in about five shards. The made-up queries number 400 of each kind. Vaswani has no
titles, so each text's opening stands in. The search's settings were tuned on Cranfield and SciFact, but the limit at
which a pooled vector gets an added centroid was chosen on Vaswani.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import lateshard
from benchmarks import hard_queries, maxsim_inputs
from benchmarks.common import one_thread, print_table, quality
from benchmarks.maxsim_inputs import Queries, Vectors
from lateshard.indexing.writing import codebooks, planning
from tests.partitions import search_across

LATER_UPSERTS = 1000
SHARDS = 5
SETTINGS = {
    "2 bits": {},
    "1 bit": {"bits": 1},
    "4 bits": {"bits": 4},
    "pooled": {"pool": 2},
    "no ids at all": {"token_ids": None},
}


class Case(NamedTuple):
    name: str
    folder: Path
    queries: Queries
    filter: dict | None = None


def _written(folder: Path, settings: dict, writes: Callable[[], Iterator[list[dict]]]) -> Path:
    if not folder.exists():
        of_documents = {name: settings[name] for name in settings.keys() & {"token_ids"}}
        of_index = {name: settings[name] for name in settings.keys() - of_documents}
        index = lateshard.create(folder, model=None, **of_index)
        for documents in writes():
            index.upsert(document | of_documents for document in documents)
    return folder


def cases(data: Path, name: str, settings: dict, scratch: Path) -> Iterator[Case]:
    """The other subject is SciFact's, and for SciFact it is Cranfield's."""
    own = Vectors.load(maxsim_inputs.real(data / name))
    other = Vectors.load(maxsim_inputs.real(data / ("cranfield" if name == "scifact" else "scifact")))
    documents = list(own.documents())
    strangers = [{**document, "id": f"other {document['id']}"} for document in other.documents()]
    real = Queries(np.array(own.queries), np.array(own.query_token_ids))
    rare, pairs = (hard_queries.drawn(data / name, kind) for kind in hard_queries.KINDS)
    rare_words, holders = Queries(*rare[:2]), set(rare.documents.tolist())

    def index(label: str, writes: Callable[[], Iterator[list[dict]]]) -> Path:
        # A build cuts a corpus into shards, which partitions then share.
        with patch.object(planning, "SHARD_VECTORS", len(own.vectors) // SHARDS + 1):
            return _written(scratch / label, settings, writes)

    def at_once() -> Iterator[list[dict]]:
        yield documents

    def holders_later() -> Iterator[list[dict]]:
        yield [document for at, document in enumerate(documents) if at not in holders]
        yield from ([each] for each in chain((documents[at] for at in holders), strangers[:LATER_UPSERTS]))

    def by_small_writes() -> Iterator[list[dict]]:
        yield documents[::20]
        rest = [document for at, document in enumerate(documents) if at % 20]
        yield from (rest[first : first + 50] for first in range(0, len(rest), 50))

    mixed = documents[: len(strangers)]
    total = len(mixed) + len(strangers)

    def two_subjects() -> Iterator[list[dict]]:
        yield mixed + [{**each, "metadata": {"share": at / total}} for at, each in enumerate(strangers)]

    fresh = index("fresh", at_once)
    yield Case("Real queries", fresh, real)
    yield Case("Words that one document has", fresh, rare_words)
    yield Case("Two words of a title", fresh, Queries(*pairs[:2]))
    yield Case("New words, 1,000 upserts later", index("later", holders_later), rare_words)
    with patch.object(codebooks, "SAMPLE_VECTORS", len(own.vectors) // 20):
        sampled = index("sampled", at_once)
    for label, folder in [("Trained on", sampled), ("Grown from", index("grown", by_small_writes))]:
        yield Case(f"{label} a twentieth: real queries", folder, real)
        yield Case(f"{label} a twentieth: rare words", folder, rare_words)
    for share in (0.01, 0.1, 0.5):
        kept = {"share": {"$lt": share}}
        yield Case(
            f"A filter keeps {share:.0%}, on another subject", index("mixed", two_subjects), real, kept
        )


def answers(
    search: Callable[..., Any], case: Case, with_tokens: bool = True, **options: Any
) -> list[list[str]]:
    found = (
        search(vectors=vectors, token_ids=token_ids if with_tokens else None, filter=case.filter, **options)
        for vectors, token_ids in zip(*case.queries, strict=True)
    )
    return [[hit.id for hit in hits] for hits in found]


def main(data: Path, name: str, chosen: list[str]) -> None:
    rows: dict[str, dict[str, object]] = {}
    for setting in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            for case in cases(data, name, SETTINGS[setting], Path(scratch)):
                search, row = lateshard.open(case.folder).search, rows.setdefault(case.name, {})
                truth = answers(search, case, exact=True)
                row[setting] = quality(answers(search, case, "token_ids" not in SETTINGS[setting]), truth)
                if not SETTINGS[setting]:
                    row["no query ids"] = quality(answers(search, case, with_tokens=False), truth)
                    across = search_across(case.folder, 2)
                    row["two partitions"] = quality(answers(across, case), truth)
    header = [f"{name}: recall@10 / best found", *rows["Real queries"]]
    print_table(header, [[label, *row.values()] for label, row in rows.items()])


if __name__ == "__main__":
    with one_thread():
        main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:] or [*SETTINGS])
