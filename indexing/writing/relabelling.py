"""Changing documents' metadata. Their rows are copied into new shards, so nothing is encoded, and origins stay."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.filters.ambiguity import ambiguous_values
from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.filters.writable import require_writable
from lateshard.indexing.shards import changes
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import WITH_VECTORS, are_among
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.sources.document import MAX_DOCUMENT_BYTES, decode_metadata, digest_of
from lateshard.indexing.sources.fields import DocumentFields, fold
from lateshard.indexing.sources.jsontext import canonical_json
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest, ShardRef
from lateshard.indexing.storage.writes import Write, begin, running
from lateshard.indexing.writing.committing import commit_shards
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.selection import Chooser

_BYTES_AT_ONCE = 24 << 20
"""Of new metadata in one shard. A large value is repeated for every document."""


class Edit:
    """A name stands for a top-level field however that is spelled, as in a filter."""

    def __init__(
        self, values: Mapping[str, Any] | None, unset: Iterable[str] | None, restriction: Restriction | None
    ) -> None:
        self.restriction = restriction
        if (
            not isinstance(values, Mapping | None)
            or isinstance(unset, str)
            or not isinstance(unset, Iterable | None)
        ):
            raise InputError(
                "Give `set` as an object, such as {'team': 'hr'}, and `unset` as a list of names."
            )
        self._values, self._unset = dict(values or {}), [*(unset or ())]
        names = [*self._values, *self._unset]
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError("Give the names of some fields to `set` or to `unset`.")
        if both := {*map(fold, self._values)} & {*map(fold, self._unset)}:
            raise InputError(f"The field {both.pop()!r:.200} is both set and unset. Choose one.")
        self._names = {*map(fold, names)}
        self.size = len(canonical_json(self._values))

    def applied(self, stored: list[bytes], source: SourceOptions) -> list[bytes]:
        values = DocumentFields(source).declared(self._values)

        def one(metadata: dict[str, Any]) -> bytes:
            if dotted := [
                name
                for name in (*values, *self._unset)
                if isinstance(metadata.get(name.partition(".")[0]), dict) and "." in name
            ]:
                raise InputError(f"{dotted[0]!r:.200} lies within another field. Set the whole of that one.")
            return canonical_json(
                {name: each for name, each in metadata.items() if fold(name) not in self._names} | values
            )

        edited = {each: one(decode_metadata(each)) for each in set(stored)}
        return [edited[each] for each in stored]


def update_metadata(log: Log, opened: Catalog, choose: Chooser, edit: Edit) -> Report:
    log.head()
    write, report = begin(log), Report()
    done: dict[tuple, tuple[ShardRef | None, np.ndarray, tuple[str, ...]]] = {}
    """After a lost race, only the shards that another writer has touched are copied again."""

    def resolve(head: Manifest | None) -> Manifest | None:
        nonlocal report
        catalog = opened.at(head or log.head())
        chosen, results, changed = choose(catalog), [], [np.zeros(0, np.int64)]
        for number, _, rows in catalog.by_shard(chosen):
            ref = catalog.manifest.shards[number]
            for some in np.array_split(rows, min(len(rows), len(rows) * edit.size // _BYTES_AT_ONCE + 1)):
                key = ref.name, ref.codebook, some.tobytes()
                results.append(
                    done.get(key) or done.setdefault(key, _rewritten(write, catalog, number, some, edit))
                )
                changed.append(catalog.document_base[number] + results[-1][1])
        removed = np.concatenate(changed)
        examples = tuple(each for _, _, own in results[:1] for each in own)
        report = Report(updated=len(removed), unchanged=len(chosen) - len(removed), ambiguous_values=examples)
        if not len(removed):
            return None
        kept = changes.remove(write, catalog, removed)
        return changes.with_shards(
            catalog.manifest, [*kept.shards, *(shard for shard, _, _ in results if shard)]
        )

    with running(log, write):
        version = commit_shards(log, write, "update", resolve, lambda: report.counts()).version
    return report.but(version=version).explained()


def _rewritten(
    write: Write, catalog: Catalog, number: int, rows: np.ndarray, edit: Edit
) -> tuple[ShardRef | None, np.ndarray, tuple[str, ...]]:
    """A shard of those rows that change, their numbers, and examples of ambiguous values."""
    shard, settings = catalog.shards[number], catalog.manifest.settings
    before = shard.strings("metadata", rows).to_pylist()
    after = edit.applied(before, settings.source)
    places = [at for at, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]
    if not places:
        return None, rows[:0], ()
    copied, metadata = shard.rows(rows[places]), [after[at] for at in places]
    table, digests = copied.documents, []
    has_vectors = are_among(table["origin"].to_numpy(), WITH_VECTORS).tolist()
    columns = (table[name].to_pylist() for name in ("id", "digest", "title", "text", "outline"))
    for id, digest, title, text, outline, new, is_own in zip(*columns, metadata, has_vectors, strict=True):
        if len(title) + len(text) + len(new) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"Document {id!r:.200} would be over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB."
            )
        # A user's vectors are part of a digest, and only their codes are kept.
        digests.append(xxh3_64_intdigest(new, digest) if is_own else digest_of(title, text, new, outline))
    for name, values in {"metadata": metadata, "digest": digests, "stamp": [0] * len(table)}.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    if edit.restriction:
        require_writable(edit.restriction, table, copied.documents)
    written = write_shard(
        write, replace(copied, documents=table), catalog.manifest.shards[number].codebook, settings.bits
    )
    return written, rows[places], ambiguous_values(table, np.arange(1))
