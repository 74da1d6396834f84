"""Queries that are themselves documents of the index, as in ArguAna. Finding itself is no credit to a search.

A query is a document if it has the same id, and its text is the document's text, its title, both, or a long excerpt.
Case, spacing and punctuation do not count. So ids that coincide by accident, as in Cranfield, change nothing.
Baselines, run files and the gate follow the same rule.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lateshard.indexing.evaluation.judgments import Grades
from lateshard.indexing.evaluation.queries import Topic
from lateshard.indexing.modes.sparse.analysis import fold
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.document import Document

LEAST_EXCERPT = 60
"""A query of this many letters and digits does not stand in the document of its own id by chance."""


def with_selves(topics: Sequence[Topic], grades: Mapping[str, Grades], catalog: Catalog) -> list[Topic]:
    """The topics, each with the document to leave out of its hits, if it has one."""
    found = list(topics)
    for shard, places, rows in catalog.by_shard(numbers := catalog.locate([topic.id for topic in topics])):
        for at, row in zip(places.tolist(), rows.tolist(), strict=True):
            topic = topics[at]
            is_relevant = grades.get(topic.id, {}).get(topic.id, 0) > 0
            if not is_relevant and _is_same(topic.text, catalog.shards[shard].document(row)):
                found[at] = replace(topic, itself=int(numbers[at]))
    return found


def _is_same(query: str, document: Document) -> bool:
    """An equal id is not enough: many collections number their queries and their documents from 1."""
    asked, title, text = (re.sub(r"\W+", "", fold(each)) for each in (query, document.title, document.text))
    if len(asked) >= LEAST_EXCERPT:
        return asked in title + text
    return bool(asked) and asked in (title, text, title + text)
