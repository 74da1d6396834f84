"""Which codebook a write uses: the newest as it is, that one extended, or a new one."""

from collections.abc import Sequence

import numpy as np

from lateshard.indexing.maxsim import codes
from lateshard.indexing.maxsim.codebook import MAX_CENTROIDS, Codebook
from lateshard.indexing.ragged import Ragged
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import CodebookRef, FileRef, Manifest, ShardRef
from lateshard.indexing.storage.summary import live_vectors
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.values import Value
from lateshard.indexing.writing.changes import with_shards

SAMPLE_VECTORS = 1 << 21
"""A codebook is trained on about this many vectors at most."""
MEASURED_VECTORS = 1 << 16
LARGE_WRITE = 20_000
"""Fewer vectors than this never get a codebook of their own beside another."""
BAD_FIT = 1.3
"""The drift of a write above which its worst vectors get new centroids."""
MISFIT = 0.9
"""Those are the ones this far from their centroid, as a share of the write's variance. Centroids for the others
would lower drift, but recall too: they crowd the old centroids, and so the older chunks, out of a search."""


class Chosen(Value):
    name: str
    ref: CodebookRef


def newest(manifest: Manifest) -> Chosen | None:
    name = next(reversed(manifest.codebooks), None)
    return Chosen(name=name, ref=manifest.codebooks[name]) if name else None


def outgrows(current: Chosen | None, incoming: float) -> bool:
    """Whether a write of this many vectors needs a new codebook, however well they fit."""
    return current is None or incoming >= max(LARGE_WRITE, 2 * current.ref.trained_on)


def some_of(sample: Ragged, most: int) -> Ragged:
    """Rows from all over a sample, with about `most` vectors at most."""
    stride = int(sample.offsets[-1]) // most + 1
    return sample if stride == 1 else sample.take(np.arange(0, len(sample), stride))


def _errors(codebook: Codebook, sample: Ragged, bits: int) -> np.ndarray:
    from lateshard.indexing.maxsim.compressor import Compressor

    return codes.errors(Compressor(codebook, bits).compress_rows(sample), bits)


def _save(write: Write, codebook: Codebook) -> FileRef:
    return write.store.put(write.unique_key("codebook"), pack(codebook.arrays()))


def save_new(write: Write, codebook: Codebook, incoming: float) -> Chosen:
    """Its distortion is left for `with_written`, because the sample that it was trained on fits too well."""
    file = _save(write, codebook)
    ref = CodebookRef(file=file, centroids=len(codebook), trained_on=int(incoming), distortion=0.0)
    return Chosen(name=file.checksum[-12:], ref=ref)


def adapt(write: Write, base: Catalog, sample: Ragged, incoming: float) -> Chosen | None:
    """The newest codebook, extended if these vectors fit it badly. None when they call for a new one."""
    from lateshard.indexing.maxsim import training

    current = newest(base.manifest)
    if current is None or outgrows(current, incoming):
        return None
    codebook, sample = base.codebook(current.name), some_of(sample, MEASURED_VECTORS)
    errors, most = _errors(codebook, sample, base.manifest.settings.bits), BAD_FIT * current.ref.distortion
    if errors.mean() <= most:
        return current
    if incoming >= max(LARGE_WRITE, current.ref.trained_on / 2):
        return None

    stored = (sample["vectors"] - codebook.mean) @ codebook.basis
    misfits = errors > max(most, MISFIT * stored.var(axis=0).sum())
    bound = min(MAX_CENTROIDS, int(1024 + 32 * (live_vectors(base.manifest) + incoming) ** 0.5))
    # Extending writes the whole codebook again, which a few vectors do not repay.
    if misfits.sum() < len(codebook) / 64 or bound - len(codebook) < 2:
        return current
    vectors, token_ids = sample["vectors"][misfits], sample["token_ids"][misfits]
    extended = training.extend(codebook, vectors, token_ids, bound - len(codebook))
    file = _save(write, extended)
    return current.but(ref=current.ref.but(file=file, centroids=len(extended)))


def choose(write: Write, base: Catalog, sample: Ragged, incoming: float) -> Chosen:
    """Adapt, or else train here."""
    from lateshard.indexing.maxsim import training

    if chosen := adapt(write, base, sample, incoming):
        return chosen
    sample = some_of(sample, SAMPLE_VECTORS)
    trained = len(sample["vectors"])
    codebook = training.train(sample["vectors"], sample["token_ids"], max(incoming / trained, 1))
    return save_new(write, codebook, incoming)


def with_codebook(manifest: Manifest, chosen: Chosen | None) -> Manifest:
    return manifest.but(codebooks={**manifest.codebooks, chosen.name: chosen.ref}) if chosen else manifest


def with_written(base: Manifest, chosen: Chosen | None, shards: Sequence[ShardRef]) -> Manifest:
    """A write's shards alone, with their codebooks. A new codebook expects the fit of its first shards."""
    own = [shard for shard in shards if chosen and shard.codebook == chosen.name]
    if chosen and own and not chosen.ref.distortion:
        mean = np.average([shard.distortion for shard in own], weights=[shard.vectors for shard in own])
        chosen = chosen.but(ref=chosen.ref.but(distortion=max(float(mean), 1e-30)))
    return with_shards(with_codebook(base, chosen), shards)
