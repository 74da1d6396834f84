"""Queries with their judgments, and both matched against an index."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.evaluation.judgments import Grades, read_judgments
from lateshard.indexing.evaluation.queries import Location, Topic, read_queries
from lateshard.indexing.shards.catalog import ABSENT, Catalog

logger = logging.getLogger("lateshard.evaluation")


@dataclass(frozen=True)
class Judged:
    topics: list[Topic]
    """Only those that have judgments."""
    grades: dict[str, Grades]
    """By query id."""

    def numbered(self, catalog: Catalog) -> list[dict[int, int]]:
        """Each topic's grades by document number. A document that the index lacks gets a negative one."""
        ids = list(dict.fromkeys(id for grades in self.grades.values() for id in grades))
        found = catalog.locate(ids)
        absent = [id for id, number in zip(ids, found, strict=True) if number == ABSENT]
        if len(absent) == len(ids):
            held = catalog.ids(np.flatnonzero(catalog.live)[:3]).to_pylist()
            raise InputError(
                f"No judged document is in the index: the judgments name {_some(ids)}, and the index holds "
                f"{_some(held) or 'nothing'}. Give the judgments of this corpus, with the same ids."
            )
        if absent:
            logger.warning(
                "%d of %d judged documents are not in the index, so no search finds them: %s",
                *(len(absent), len(ids), _some(absent)),
            )
        numbers = dict(zip(ids, np.where(found == ABSENT, ~np.arange(len(ids)), found).tolist(), strict=True))
        return [{numbers[id]: grade for id, grade in self.grades[topic.id].items()} for topic in self.topics]


def load_judged(queries: Location, qrels: Location, encoding: str | None = None) -> Judged:
    topics, judgments = read_queries(queries, encoding), read_judgments(qrels, encoding)
    grades = {topic.id: judgments[topic.id] for topic in topics if topic.id in judgments}
    if not grades:
        raise InputError(
            f"No judgment matches a query: the judgments are for {_some(judgments)}, and the queries' ids are "
            f"{_some(topic.id for topic in topics)}. Give files that use the same query ids."
        )
    if not any(grade > 0 for each in grades.values() for grade in each.values()):
        raise InputError("No document is judged relevant to any query. Give those a grade of 1 or more.")
    if unknown := [id for id in judgments if id not in grades]:
        logger.warning(
            "%d of %d judged queries are not in the file of queries, and are left out: %s",
            *(len(unknown), len(judgments), _some(unknown)),
        )
    return Judged([topic for topic in topics if topic.id in grades], grades)


def _some(ids: Iterable[str]) -> str:
    first = [f"{id!r:.80}" for id in islice(ids, 4)]
    return ", ".join(first[:3] + ["..."] * len(first[3:]))
