"""What a rollback has undone, so that a scheduled run does not publish it again."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import CheckError
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.comparison import only_in, text_hashes
from lateshard.indexing.storage.arrays import pack, unpack
from lateshard.indexing.storage.manifest import FileRef, Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import Write

_NAMED = 5


class Undone(NamedTuple):
    marks: np.ndarray
    """For each document that was written, or that a source removed."""
    settings: list[IndexSettings]
    """Those that rebuilds brought in."""


def marks(keys: np.ndarray, hashes: np.ndarray | int = 0) -> np.ndarray:
    """For the writing of some documents, by their texts' hashes or their digests. With neither, for their removal."""
    return keys ^ hashes


def read(store: Store, manifest: Manifest) -> Undone:
    if manifest.rolled_back is None:
        return Undone(np.zeros(0, np.uint64), [])
    arrays = unpack(store.get(manifest.rolled_back))
    lines = bytes(arrays["settings"]).splitlines()
    return Undone(arrays["marks"], [IndexSettings.model_validate_json(line) for line in lines])


def record(write: Write, head: Manifest, target: Manifest) -> FileRef | None:
    """All that will have been undone once `target` has replaced `head`."""
    left, restored = Catalog(write.store, head), Catalog(write.store, target)
    gone, back = only_in(left, restored), only_in(restored, left)
    undone = _written(left, gone, restored, back)
    if head.source_read_at != target.source_read_at:
        removed = np.setdiff1d(restored.column("key", back), left.column("key", gone))
        undone = np.append(undone, marks(removed))
    elif not len(undone):
        return head.rolled_back

    earlier = read(write.store, head)
    settings = earlier.settings + ([] if head.settings.encodes_like(target.settings) else [head.settings])
    arrays = {
        "marks": np.union1d(earlier.marks, undone),
        "settings": np.frombuffer("\n".join(each.model_dump_json() for each in settings).encode(), np.uint8),
    }
    return write.store.put(write.unique_key("undone"), pack(arrays))


def _written(left: Catalog, gone: np.ndarray, restored: Catalog, back: np.ndarray) -> np.ndarray:
    """A new text has a mark of its own, since it may come again with other metadata, such as a crawl's time."""
    wholes = [
        marks(each.column("key", at), each.column("digest", at))
        for each, at in [(left, gone), (restored, back)]
    ]
    is_new = ~np.isin(wholes[0], wholes[1])
    changed = gone[is_new]
    former = back[np.isin(restored.column("key", back), left.column("key", changed))]
    return np.append(wholes[0][is_new], np.setdiff1d(_of_texts(left, changed), _of_texts(restored, former)))


def _of_texts(catalog: Catalog, documents: np.ndarray) -> np.ndarray:
    tables = (catalog.shards[number].table(rows) for number, _, rows in catalog.by_shard(documents))
    parts = [marks(table["key"].to_numpy(), text_hashes(table["text"])) for table in tables]
    return np.concatenate([np.zeros(0, np.uint64), *parts])


def redone_ids(catalog: Catalog, changed: pa.Table, vanished: np.ndarray) -> tuple[str, ...]:
    """A few of the documents that a run would write or remove, and whose change a rollback has undone before."""
    undone = read(catalog.store, catalog.manifest).marks
    if not len(undone):
        return ()
    keys, written = changed["key"].to_numpy(), np.zeros(len(changed), bool)
    for hashes in (changed["digest"].to_numpy(), text_hashes(changed["text"])):
        written |= np.isin(marks(keys, hashes), undone)
    removed = vanished[np.isin(marks(catalog.column("key", vanished)), undone)]
    return (*changed["id"].filter(written)[:_NAMED].to_pylist(), *catalog.ids(removed[:_NAMED]).to_pylist())


def require_new(store: Store, base: Manifest, settings: IndexSettings, redone_ids: tuple[str, ...]) -> None:
    """Raises if a run has settings, or changes to these documents, that a rollback undid."""
    if redone_ids:
        cause = f"the source still holds changes that were rolled back, such as to {', '.join(redone_ids[:_NAMED])}"
    elif not settings.encodes_like(base.settings) and any(
        map(settings.encodes_like, read(store, base).settings)
    ):
        cause = "a rebuild with these settings was rolled back"
    else:
        return
    raise CheckError(
        f"This scheduled run published nothing, because {cause}. Correct that, and the schedule will go on. "
        "To publish as things are, run the sync or the build once by hand."
    )
