"""Which codebook a write uses: the newest as it is, that one extended, or a new one."""

import numpy as np

from lateshard.indexing.maxsim import codes
from lateshard.indexing.maxsim.codebook import MAX_CENTROIDS, Codebook
from lateshard.indexing.ragged import Ragged
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import CodebookRef, FileRef, Manifest
from lateshard.indexing.storage.summary import live_vectors
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.values import Value

SAMPLE_VECTORS = 1 << 21
"""A codebook is trained on about this many vectors at most."""
MEASURED_VECTORS = 1 << 16
LARGE_WRITE = 20_000
"""Fewer vectors than this never get a codebook of their own beside another."""
BAD_FIT = 1.3
"""The drift of a write above which its worst vectors get new centroids."""
MISFIT = 0.7
"""Those are the ones whose centroid leaves this share of their squared distance from the mean. Centroids for
better ones would lower drift and recall together: they crowd the old ones, and so older chunks, out of a search."""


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


def _spreads(codebook: Codebook, sample: Ragged) -> np.ndarray:
    return np.square((sample["vectors"] - codebook.mean) @ codebook.basis).sum(axis=1)


def _save(write: Write, codebook: Codebook) -> FileRef:
    return write.store.put(write.unique_key("codebook"), pack(codebook.arrays()))


def save_new(write: Write, codebook: Codebook, sample: Ragged, incoming: float, bits: int) -> Chosen:
    """`sample` is a part of the vectors that made the codebook."""
    sample = some_of(sample, MEASURED_VECTORS)
    spread = _spreads(codebook, sample).mean()
    # A handful of vectors get a centroid each, which shows nothing, so a share of their spread is the least.
    distortion = float(max(_errors(codebook, sample, bits).mean(), 0.01 * spread, 1e-30))
    file = _save(write, codebook)
    ref = CodebookRef(file=file, centroids=len(codebook), trained_on=int(incoming), distortion=distortion)
    return Chosen(name=file.checksum[-12:], ref=ref)


def adapt(write: Write, base: Catalog, sample: Ragged, incoming: float) -> Chosen | None:
    """The newest codebook, extended if these vectors fit it badly. None when they call for a new one."""
    from lateshard.indexing.maxsim import training

    current = newest(base.manifest)
    if current is None or outgrows(current, incoming):
        return None
    codebook, sample = base.codebook(current.name), some_of(sample, MEASURED_VECTORS)
    errors = _errors(codebook, sample, base.manifest.settings.bits) / current.ref.distortion
    if errors.mean() <= BAD_FIT:
        return current
    if incoming >= max(LARGE_WRITE, current.ref.trained_on / 2):
        return None

    # Extending writes the whole codebook again, which a few vectors do not repay.
    misfits = (errors > BAD_FIT) & (errors * current.ref.distortion > MISFIT * _spreads(codebook, sample))
    bound = min(MAX_CENTROIDS, int(1024 + 32 * (live_vectors(base.manifest) + incoming) ** 0.5))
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
    return save_new(write, codebook, sample, incoming, base.manifest.settings.bits)


def with_codebook(manifest: Manifest, chosen: Chosen | None) -> Manifest:
    return manifest.but(codebooks={**manifest.codebooks, chosen.name: chosen.ref}) if chosen else manifest
