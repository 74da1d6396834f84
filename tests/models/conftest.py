import pytest

from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.resolve import resolve_settings
from tests import checkpoints


@pytest.fixture(scope="package", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATESHARD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def folder_of(tmp_path_factory):
    """The folder of a tiny checkpoint, by the name of its function. Tests must not change it."""
    root = tmp_path_factory.mktemp("checkpoints")

    def folder(layout):
        if not (root / layout).exists():
            getattr(checkpoints, layout)(root / layout)
        return str(root / layout)

    return folder


def resolve(current=None, **options):
    return resolve_settings(BuildOptions(**options), current)


def models_for(precision="fp32", **options):
    """In fp32 unless asked, since only that can equal a reference to the last digits."""
    return Models(resolve(**options), threads=1, device="cpu", precision=precision)


def vectors_of(encoder, passages):
    found = {}
    for batch in encoder.encode_documents(passages):
        found.update(zip(batch.rows.tolist(), batch.vectors.split(batch.lengths.tolist()), strict=True))
    assert len(found) == len(passages)
    return [found[row].numpy() for row in range(len(passages))]
