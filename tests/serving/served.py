"""Indexes and requests that the server's tests share."""

import shutil

import httpx
import pytest

import lateshard
from lateshard.indexing.storage.commit_files import commit_key
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from tests.indexes import sentence

MODES = ["maxsim", "splade", "bm25", "hybrid"]
TWIN = sentence("twin")
SEARCH = "/v1/indexes/docs/search"
DOCUMENTS = "/v1/indexes/docs/documents"
WRITER = {"authorization": "Bearer write-key"}


def make_index(path, model, splade_model):
    """Four shards with deletes, long documents, ties across shards, and a field that only one shard has."""
    index = lateshard.create(path, model=model, splade_model=splade_model)
    for shard in range(4):
        documents = [
            {
                "id": f"d{number}",
                "text": sentence(number, 400 if number % 20 == 7 else 12),
                "year": 2000 + number % 9,
            }
            for number in range(30 * shard, 30 * shard + 30)
        ]
        index.upsert([*documents, {"id": f"twin{shard}", "text": TWIN, f"only{shard}": True}])
    index.delete(["d1", "d40"])


def copy_of(index, folder, name="docs"):
    return shutil.copytree(index, folder / name)


def client(url, **options):
    return httpx.Client(base_url=url, timeout=120, trust_env=False, **options)


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    """The status, the error's type and its message."""
    error = response.json()["error"]
    return response.status_code, error["type"], error["message"]


def assert_same_hits(got, wanted):
    """A query's vectors may differ in their last bits with the number of threads, or its neighbours in a batch."""
    assert (got["version"], got["mode"]) == (wanted["version"], wanted["mode"])
    scores = ("score", "normalized_score")
    assert got["hits"] == [
        {**hit, **{name: pytest.approx(hit[name], rel=1e-3) for name in scores}} for hit in wanted["hits"]
    ]


def publish_damaged(path, documents):
    """Upserts into a copy, spoils the new shard, and moves the new files in, the record last. Gives a repair."""
    draft = shutil.copytree(path, path.with_name("draft"))
    lateshard.open(draft).upsert(documents)
    key = Log(Store(draft)).head().shards[-1].files["bm25"].key
    whole = (draft / key).read_bytes()
    (draft / key).chmod(0o600)
    (draft / key).write_bytes(whole[::-1])
    new = [file.relative_to(draft) for file in draft.rglob("*") if file.is_file()]
    record = commit_key(Log(Store(path)).required_tip().number + 1)
    for file in sorted(
        (file for file in new if not (path / file).exists()), key=lambda file: str(file) == record
    ):
        (path / file).parent.mkdir(parents=True, exist_ok=True)
        (draft / file).rename(path / file)
    shutil.rmtree(draft)
    return lambda: (path / key).write_bytes(whole)
