"""Which codebook a write uses: the newest, or a new one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.core.devices import best_device
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.values import Value
from lateshard.indexing.modes.maxsim import codes
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.mode import ADDED
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.changes import with_shards
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import CodebookRef, Manifest, ShardRef
from lateshard.indexing.storage.writes import Write

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.compressor import Compressor

SAMPLE_VECTORS = 1 << 21
"""A codebook is trained on about this many vectors, or on a share of the corpus where that is more."""
SAMPLED_SHARE = 1 / 16
LARGEST_SAMPLE = 1 << 25
MEASURED_VECTORS = 1 << 16
LARGE_WRITE = 20_000
"""Fewer vectors than this never get a codebook of their own beside another."""
BAD_FIT = 1.3
"""A large write gets a new codebook if it has more drift than this."""
REUSED_CENTROIDS = 1 << 16
"""A write looks for its centroids among at most this many that others have added, so that its cost has a bound."""


class Chosen(Value):
    name: str
    ref: CodebookRef


def sample_size(incoming: float) -> int:
    return max(SAMPLE_VECTORS, min(int(SAMPLED_SHARE * incoming), LARGEST_SAMPLE))


def newest(manifest: Manifest) -> Chosen | None:
    name = next(reversed(manifest.codebooks), None)
    return Chosen(name=name, ref=manifest.codebooks[name]) if name else None


def save_new(write: Write, codebook: Codebook, incoming: float) -> Chosen:
    """Its distortion is left for `with_written`, because the sample that it was trained on fits too well."""
    file = write.store.put(write.unique_key("codebook"), pack(codebook.arrays()))
    ref = CodebookRef(
        file=file,
        centroids=len(codebook) + len(codebook.subcentroids),
        trained_on=int(incoming),
        distortion=0.0,
    )
    return Chosen(name=file.checksum[-12:], ref=ref)


def is_kept(manifest: Manifest, incoming: float) -> bool:
    """Whether a write of this many vectors is too small to get a new codebook, whatever they are like."""
    current = newest(manifest)
    return current is not None and incoming < max(LARGE_WRITE, current.ref.trained_on / 2)


def keep(base: Catalog, sample: Callable[[], Ragged], incoming: float) -> Chosen | None:
    """The newest codebook, or None if a write of this many vectors, like those of the sample, calls for a new one."""
    current = newest(base.manifest)
    if current is None or is_kept(base.manifest, incoming):
        return current
    if incoming >= 2 * current.ref.trained_on:
        return None
    from lateshard.indexing.modes.maxsim.compressor import Compressor

    codebook, bits = base.codebook(current.name), base.manifest.settings.bits
    stored = Compressor(codebook, bits, best_device()).compress_rows(sample().thinned(MEASURED_VECTORS))
    return current if codes.distortion(stored, bits) <= BAD_FIT * current.ref.distortion else None


def dimensions(catalog: Catalog) -> int | None:
    current = newest(catalog.manifest)
    return catalog.codebook(current.name).dimensions if current else None


def compressor_for(catalog: Catalog, bits: int, name: str) -> "Compressor":
    """It also has the centroids that the newest shards have added, so that a new word needs only one."""
    from lateshard.indexing.modes.maxsim.compressor import Compressor

    shards, room = [], REUSED_CENTROIDS
    for shard in reversed(catalog.manifest.shards):
        if shard.codebook == name and 0 < shard.added_centroids <= room:
            shards.append(shard)
            room -= shard.added_centroids
    parts = catalog.at(catalog.manifest.but(shards=tuple(shards))).parts(ADDED)
    added = [codes.added_from_arrays(part).centroids for part in parts if part]
    return Compressor(catalog.codebook(name), bits, best_device(), added)


def with_codebook(manifest: Manifest, chosen: Chosen | None) -> Manifest:
    return manifest.but(codebooks={**manifest.codebooks, chosen.name: chosen.ref}) if chosen else manifest


def with_written(base: Manifest, chosen: Chosen | None, shards: Sequence[ShardRef]) -> Manifest:
    """A write's shards alone, with their codebooks. A new codebook expects the fit of its first shards."""
    own = [shard for shard in shards if chosen and shard.codebook == chosen.name]
    if chosen and own and not chosen.ref.distortion:
        mean = np.average([shard.distortion for shard in own], weights=[shard.vectors for shard in own])
        chosen = chosen.but(ref=chosen.ref.but(distortion=max(float(mean), 1e-30)))
    return with_shards(with_codebook(base, chosen), shards)
