"""A manifest at rest: one body, which holds the end of the shard list and points at pages of the rest.

Pages end at shards chosen by a hash of their names, so removing a shard leaves distant pages as they are.
"""

import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from lateshard.indexing.storage.manifest import FileRef, Manifest, ShardRef
from lateshard.indexing.storage.sealed import Sealable, Sealed, seal, unseal
from lateshard.indexing.storage.store import Store

MEAN_PAGE = 32
LONGEST_PAGE = 128

Shards = tuple[ShardRef, ...]


class Page(Sealable):
    stored_as = "page"

    shards: Shards


class Body(Sealable):
    stored_as = "body"

    manifest: Manifest
    """All of it but the shards that the pages hold, which come before its own."""
    pages: tuple[FileRef, ...]


class Contents(NamedTuple):
    """A manifest, and the files that it is stored in."""

    manifest: Manifest
    body: FileRef
    pages: Mapping[FileRef, Shards]


def read_sealed(store: Store, kind: type[Sealed], ref: FileRef) -> Sealed:
    return unseal(kind, store.get(ref), store.path(ref.key))


def load(store: Store, ref: FileRef, known: Contents | None) -> Contents:
    """Reads only the pages that `known` lacks, and shares the other pages' shards with it."""
    body = read_sealed(store, Body, ref)
    pages = dict(known.pages) if known else {}
    unread = [page for page in body.pages if page not in pages]
    pages.update(
        zip(unread, store.each(lambda page: read_sealed(store, Page, page).shards, unread), strict=True)
    )
    shards = (*(shard for page in body.pages for shard in pages[page]), *body.manifest.shards)
    return Contents(body.manifest.but(shards=shards), ref, {page: pages[page] for page in body.pages})


def save(store: Store, key: Callable[[str], str], manifest: Manifest, known: Contents | None) -> Contents:
    """Writes a body, and those pages that `known` lacks, each under a name that is never used again."""
    reusable = {shards[0].name: (ref, shards) for ref, shards in known.pages.items()} if known else {}

    def put(kind: str, value: Sealable) -> FileRef:
        return store.put(key(f"{kind}-{uuid.uuid4().hex[:16]}.json"), seal(value))

    def page_of(shards: Shards) -> FileRef:
        ref, old_shards = reusable.get(shards[0].name, (None, ()))
        return ref if ref and old_shards == shards else put("page", Page(shards=shards))

    manifest = manifest.but(shards=tuple(manifest.shards))
    # New shards go at the end, so that part of the list changes with nearly every write.
    *runs, last = _split(manifest.shards) if len(manifest.shards) > MEAN_PAGE else [manifest.shards]
    refs = tuple(store.each(page_of, runs))
    body = put("body", Body(manifest=manifest.but(shards=last), pages=refs))
    return Contents(manifest, body, dict(zip(refs, runs, strict=True)))


def _split(shards: Shards) -> Iterator[Shards]:
    """Pages end at shards chosen by name, not by position, so removing one shard moves no other page."""
    start = 0
    for end, shard in enumerate(shards, 1):
        is_boundary = zlib.crc32(shard.name.encode()) % MEAN_PAGE == 0
        if is_boundary or end - start == LONGEST_PAGE or end == len(shards):
            yield shards[start:end]
            start = end
