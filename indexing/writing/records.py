"""A caller's records as a table, with the vectors that some of them bring."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.modes.maxsim.centroids import NO_TOKEN
from lateshard.indexing.modes.maxsim.own import as_ids, as_matrix, as_token_ids
from lateshard.indexing.shards.rows import Origin, with_origin
from lateshard.indexing.sources.document import Document, parse_records, to_table
from lateshard.indexing.sources.fields import text_names
from lateshard.indexing.sources.reader import MAX_EXAMPLES
from lateshard.indexing.writing.ambiguity import ambiguous_values
from lateshard.indexing.writing.report import Report

OWN_FIELDS = ("vectors", "token_ids", "sparse")


class Own(NamedTuple):
    """What one record brings. Whatever it lacks is empty."""

    vectors: np.ndarray
    token_ids: np.ndarray
    terms: np.ndarray
    weights: np.ndarray


NOTHING = Own(np.zeros((0, 0), np.float32), np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


@dataclass(frozen=True)
class Records:
    documents: pa.Table
    """One row for each id: its last record."""
    own: list[Own | None]
    report: Report


def read_records(records: Iterable[Mapping[str, Any] | Document], options: SourceOptions) -> Records:
    if isinstance(records, Mapping | Document | str):
        raise InputError("Give a list of documents, such as [{'id': 'a', 'text': '...'}].")
    plain: list[Any] = []
    own: dict[int, Own] = {}
    for position, record in enumerate(records):
        if isinstance(record, Document):
            record = {
                "id": record.id,
                "text": record.text,
                "title": record.title,
                "metadata": record.metadata,
            }
        if isinstance(record, Mapping) and any(name in record for name in OWN_FIELDS):
            if any(record.get(name) is not None for name in OWN_FIELDS):
                own[position] = _own(record, f"Record {position} (id {record.get('id')!r:.200})")
            record = {name: value for name, value in record.items() if name not in OWN_FIELDS}
        plain.append(record)

    first = plain[0] if plain and isinstance(plain[0], Mapping) else {}
    documents, blank_ids = parse_records(plain, _fitted(options, first), textless=own)

    last = {document.id: position for position, document in enumerate(documents) if document}
    repeated = [document.id for at, document in enumerate(documents) if document and last[document.id] != at]
    brought = [own.get(position) for position in last.values()]
    table = to_table(document for position in last.values() if (document := documents[position]))
    if own:
        digests = [
            _digest(digest, each) for digest, each in zip(table["digest"].to_pylist(), brought, strict=True)
        ]
        table = table.set_column(
            table.schema.get_field_index("digest"), "digest", pa.array(digests, pa.uint64())
        )
    origins = np.array([Origin.UPSERT if each is None else Origin.OWN_VECTORS for each in brought], np.uint8)
    report = Report(
        skipped=len(blank_ids) + len(repeated),
        skipped_ids=tuple(blank_ids[:MAX_EXAMPLES]),
        duplicate_ids=tuple(dict.fromkeys(repeated))[:MAX_EXAMPLES],
        ambiguous_values=ambiguous_values(table),
    ).explained()
    return Records(with_origin(table, origins), brought, report)


def _fitted(options: SourceOptions, record: Mapping[str, Any]) -> SourceOptions:
    """An index's field names are those of its source files. Records may use the usual names instead."""
    present = [name in record for name in text_names(options)]
    is_named = all(present) or (any(present) and "text" not in record)
    return SourceOptions(
        id_field=options.id_field if options.id_field in record else None,
        text_field=options.text_field if is_named else None,
        title_field=options.title_field if options.title_field in record else None,
    )


def _own(record: Mapping[str, Any], name: str) -> Own:
    vectors, token_ids, sparse = (record.get(field) for field in OWN_FIELDS)
    own = NOTHING
    if vectors is not None:
        matrix = as_matrix(vectors, name)
        own = own._replace(vectors=matrix, token_ids=np.full(len(matrix), NO_TOKEN))
    if token_ids is not None:
        own = own._replace(token_ids=as_token_ids(token_ids, len(own.vectors), name))
    if sparse is not None:
        try:
            terms = [int(term) if isinstance(term, str) else term for term in sparse.keys()]  # noqa: SIM118
            weights = np.fromiter(sparse.values(), np.float64, len(terms))
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                f"{name} has a `sparse` that does not map term ids to weights, as in {{17: 0.8}}."
            ) from None
        own = own._replace(terms=as_ids(terms, f"{name} has `sparse` terms"), weights=weights)
    return own


def _digest(of_text: int, own: Own | None) -> int:
    if own is None:
        return of_text
    digest = xxh3_64(repr(own.vectors.shape).encode(), seed=of_text)
    for array in own:
        digest.update(array.tobytes())
    return digest.intdigest()
